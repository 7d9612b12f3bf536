package receipt

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"errors"
	"io"
)

// An index has one row of fixed size for each line of the log, so that finding
// a receipt reads 5 MB, not 150 MB, of 100,000. It is only a cache: nothing in
// it is trusted, and it is rebuilt when it does not match.
type index []byte

// A row is an id, an offset, a length, and the end of the id that it approves
// or else zeros.
type row []byte

const (
	idSize  = len("CR-20060102-150405-00000000")
	tagSize = 8
	rowSize = idSize + 8 + 4 + tagSize
)

func (x index) len() int      { return len(x) / rowSize }
func (x index) row(i int) row { return row(x[i*rowSize : (i+1)*rowSize]) }

func (r row) id() []byte       { return r[:idSize] }
func (r row) approves() []byte { return r[rowSize-tagSize:] }
func (r row) approval() bool   { return r.approves()[0] != 0 }
func (r row) offset() int64    { return int64(binary.BigEndian.Uint64(r[idSize:])) }
func (r row) length() int64    { return int64(binary.BigEndian.Uint32(r[idSize+8:])) }

// with adds the row for a line, which need not be a valid receipt.
func (x index) with(line []byte, offset int64) index {
	x = append(x, lineID(line)...)
	x = binary.BigEndian.AppendUint64(x, uint64(offset))
	x = binary.BigEndian.AppendUint32(x, uint32(len(line)))
	if bytes.HasPrefix(member(line, `"kind":"`), []byte(KindApproval)) {
		return append(x, idIn(line, `"approves":"`)[idSize-tagSize:]...)
	}
	return append(x, make([]byte, tagSize)...)
}

// lineID reads the id that a line claims, without the cost of decoding it.
func lineID(line []byte) []byte { return idIn(line, `"receipt_id":"`) }

func idIn(line []byte, opening string) []byte {
	if id := member(line, opening); len(id) >= idSize {
		return id[:idSize]
	}
	return bytes.Repeat([]byte("?"), idSize)
}

func member(line []byte, opening string) []byte {
	_, rest, _ := bytes.Cut(line, []byte(opening))
	return rest
}

// scan calls visit with each line of the first size bytes of a log.
func scan(log io.ReaderAt, size int64, visit func(line []byte, offset int64)) error {
	reader := bufio.NewReaderSize(io.NewSectionReader(log, 0, size), 1<<16)
	for offset := int64(0); ; {
		line, err := reader.ReadBytes('\n')
		if len(line) > 0 {
			visit(bytes.TrimSuffix(line, []byte("\n")), offset)
			offset += int64(len(line))
		}
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
	}
}

func buildIndex(log io.ReaderAt, size int64) (index, error) {
	var x index
	err := scan(log, size, func(line []byte, offset int64) { x = x.with(line, offset) })
	return x, err
}
