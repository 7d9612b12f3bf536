package main

import (
	"crypto/ed25519"
	"encoding/hex"
	"errors"
	"strings"

	"github.com/spf13/cobra"

	"cagerun/policy"
	"cagerun/receipt"
)

func verifyCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "verify [FILE|ID...]", Short: "Check that no receipt was edited, removed or reordered", ValidArgsFunction: completeReceipt,
		Long: "Check the whole log, or the signatures of the given receipts. Exits 1 if anything is not as it was signed.",
	}
	asJSON := jsonFlag(cmd)
	keyText := cmd.Flags().String("key", "", "check files against the public `KEY` that 'cagerun verify' prints on another machine")
	cmd.RunE = func(_ *cobra.Command, args []string) error {
		if !cmd.Flags().Changed("key") {
			if len(args) == 0 {
				return verifyLog(*asJSON)
			}
			return verifyEach(args, findReceipt, *asJSON)
		}
		key, err := hex.DecodeString(strings.TrimSpace(*keyText))
		if err != nil || len(key) != ed25519.PublicKeySize || len(args) == 0 {
			return policy.Usagef("--key takes 64 hex digits, and at least one receipt file to check")
		}
		return verifyEach(args, func(path string) (*receipt.Receipt, error) { return receipt.ReadFile(path, key) }, *asJSON)
	}
	return cmd
}

func verifyLog(asJSON bool) error {
	log, err := auditLog()
	if err != nil {
		return err
	}
	report, err := log.Verify()
	switch {
	case err != nil && !errors.Is(err, receipt.ErrTampered):
		return err
	case asJSON:
		if err := printJSON(report); err != nil {
			return err
		}
	case err != nil:
		for _, problem := range report.Problems {
			showf("FAILED %s", problem)
		}
	case report.Receipts == 0:
		showf("OK the log is empty")
	default:
		showf("OK no receipt of %d was edited, removed or reordered", report.Receipts)
		showf("key  %s", report.Key)
		showf("head %s", report.Head)
	}
	return tamperedStatus(err)
}

type verdictOnReceipt struct {
	Ref     string       `json:"ref"`
	Valid   bool         `json:"valid"`
	ID      string       `json:"receipt_id,omitempty"`
	Stamp   policy.Stamp `json:"stamp,omitempty"`
	Problem string       `json:"problem,omitempty"`
}

func verifyEach(refs []string, find func(string) (*receipt.Receipt, error), asJSON bool) error {
	var verdicts []verdictOnReceipt
	var status error
	for _, ref := range refs {
		switch r, err := find(ref); {
		case errors.Is(err, receipt.ErrTampered):
			verdicts, status = append(verdicts, verdictOnReceipt{Ref: ref, Problem: err.Error()}), exitStatus(statusTampered)
		case err != nil:
			return err
		default:
			verdicts = append(verdicts, verdictOnReceipt{Ref: ref, Valid: true, ID: r.ID, Stamp: r.Stamp})
		}
	}
	if asJSON {
		if err := printJSON(verdicts); err != nil {
			return err
		}
		return status
	}
	for _, v := range verdicts {
		if v.Valid {
			showf("OK %s was signed with the stamp %s", v.ID, v.Stamp)
		} else {
			showf("FAILED %s", v.Problem)
		}
	}
	return status
}
