package main

import (
	"time"

	"github.com/spf13/cobra"
)

// A durationValue is a flag for a length of time.
type durationValue struct {
	into  *time.Duration
	parse func(string) (time.Duration, error)
	typed string
}

// durationFlag adds such a flag. fallback is its default as a user would type it, or "" for zero.
func durationFlag(cmd *cobra.Command, into *time.Duration, name, fallback string, parse func(string) (time.Duration, error), usage string) {
	*into, _ = parse(fallback) // "" is refused, and gives zero
	cmd.Flags().Var(&durationValue{into, parse, fallback}, name, usage)
}

func (v *durationValue) String() string { return v.typed }
func (*durationValue) Type() string     { return "duration" }

func (v *durationValue) Set(text string) (err error) {
	v.typed = text
	*v.into, err = v.parse(text)
	return err
}
