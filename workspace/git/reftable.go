package git

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"fmt"
	"strings"
)

// readReftables reads the refs of a repository made with --ref-format=reftable.
// The format is described in git's Documentation/technical/reftable.
func (r *Repo) readReftables(table refTable) error {
	for _, dir := range []string{r.Common, r.Dir} {
		list, err := ReadText(r.files, dir+"/reftable/tables.list")
		if err != nil {
			return err
		}
		for name := range strings.FieldsSeq(string(list)) { // oldest first
			data, err := readFile(r.files, dir+"/reftable/"+name, maxTable)
			if err = cmp.Or(err, r.spend(len(data))); err == nil {
				err = r.parseReftable(data, table)
			}
			if err != nil {
				return fmt.Errorf("read reftable %q: %w", name, err)
			}
		}
	}
	return nil
}

func (r *Repo) parseReftable(data []byte, table refTable) error {
	if len(data) < 28 || string(data[:4]) != "REFT" || data[4] < 1 || data[4] > 2 {
		return ErrCorrupt
	}
	header := 20 + 4*int(data[4])
	// The first block counts the file's header as its own.
	for header+4 <= len(data) && data[header] == 'r' {
		end := int(binary.BigEndian.Uint32(data[header:]) & 0xffffff)
		if end < header+6 || end > len(data) {
			return ErrCorrupt
		}
		restarts := end - 2 - 3*int(binary.BigEndian.Uint16(data[end-2:]))
		if restarts < header+4 {
			return ErrCorrupt
		}
		if err := r.parseRefRecords(data[header+4:restarts], table); err != nil {
			return err
		}
		data, header = bytes.TrimLeft(data[end:], "\x00"), 0
	}
	return nil
}

func (r *Repo) parseRefRecords(data []byte, table refTable) error {
	ok := true
	number := func() int64 {
		value, n := offsetVarint(data)
		data, ok = data[n:], ok && n > 0
		return value
	}
	take := func(n int64) string {
		if ok = ok && n <= int64(len(data)); !ok {
			return ""
		}
		s := string(data[:n])
		data = data[n:]
		return s
	}
	for name := ""; len(data) > 0; {
		shared, word := number(), number()
		name = name[:min(shared, int64(len(name)))] + take(word>>3)
		number() // the update's index
		switch kind := word & 7; kind {
		case 0:
			delete(table, name)
		case 1, 2: // one object, or a tag and what it tags
			table[name] = ID(take(kind * int64(r.idSize))).String()
		case 3:
			table[name] = "ref: " + take(number())
		default:
			ok = false
		}
		if !ok {
			return ErrCorrupt
		}
		if err := r.spend(len(name)); err != nil {
			return err
		}
	}
	return nil
}
