package git

import (
	"bufio"
	"compress/zlib"
	"encoding/binary"
	"io"
	"math"
	"os"
	"sort"
)

// A pack is a pack file with its index, version 2. See gitformat-pack(5).
type pack struct {
	index, data *os.File
	idSize      int64
	fanout      [256]int64
	// bases keeps recent results, since deltas share their chains.
	bases     map[int64]object
	baseBytes int
}

type object struct {
	kind string
	data []byte
}

const (
	packNames     = 8 + 256*4 // where the names start in an index
	maxDeltaDepth = 4095      // git's own limit
	maxBaseBytes  = 32 << 20
)

func (r *Repo) openPack(stem string) (*pack, error) {
	index, err := r.files.Open(stem + ".idx")
	if err != nil {
		return nil, err
	}
	p := &pack{index: index, idSize: int64(r.idSize), bases: map[int64]object{}}
	var header [packNames]byte
	if _, err = index.ReadAt(header[:], 0); err != nil || string(header[:8]) != "\xfftOc\x00\x00\x00\x02" {
		err = ErrCorrupt
	} else {
		p.data, err = r.files.Open(stem + ".pack")
	}
	if err != nil {
		_ = index.Close()
		return nil, err
	}
	for i := range p.fanout {
		p.fanout[i] = int64(binary.BigEndian.Uint32(header[8+4*i:]))
	}
	return p, nil
}

func (p *pack) close() { _, _ = p.index.Close(), p.data.Close() }

// indexAt reads from the index; past its end there are zeros, which name nothing.
func (p *pack) indexAt(offset, size int64) []byte {
	buf := make([]byte, size)
	_, _ = p.index.ReadAt(buf, offset)
	return buf
}

func (p *pack) find(id ID) (offset int64, ok bool) {
	const large = 1 << 31
	first, count := int64(0), p.fanout[255]
	if id[0] > 0 {
		first = p.fanout[id[0]-1]
	}
	name := func(i int64) ID { return ID(p.indexAt(packNames+i*p.idSize, p.idSize)) }
	i := first + int64(sort.Search(int(p.fanout[id[0]]-first), func(i int) bool { return name(first+int64(i)) >= id }))
	if i >= count || name(i) != id {
		return 0, false
	}
	offsets := packNames + count*(p.idSize+4)
	offset = int64(binary.BigEndian.Uint32(p.indexAt(offsets+4*i, 4)))
	if offset >= large {
		offset = int64(binary.BigEndian.Uint64(p.indexAt(offsets+4*count+8*(offset-large), 8)) & math.MaxInt64)
	}
	return offset, true
}

// PackedIDs lists the objects of the pack whose files start with stem.
func (r *Repo) PackedIDs(stem string) ([]ID, error) {
	p, err := r.openPack(stem)
	if err != nil {
		return nil, err
	}
	defer p.close()
	if info, err := p.index.Stat(); err != nil || p.fanout[255]*p.idSize > min(info.Size(), maxTable) {
		return nil, ErrTooLarge
	}
	names := string(p.indexAt(packNames, p.fanout[255]*p.idSize))
	ids := make([]ID, p.fanout[255])
	for i := range ids {
		ids[i] = ID(names[i*r.idSize:][:r.idSize])
	}
	return ids, nil
}

func (r *Repo) readPacked(p *pack, offset int64, depth int) (kind string, data []byte, err error) {
	const offsetDelta, namedDelta = 6, 7
	if o, ok := p.bases[offset]; ok {
		return o.kind, o.data, r.spend(len(o.data))
	}
	var buf [64]byte
	n, _ := p.data.ReadAt(buf[:], offset)
	// The size is a little-endian number with the type in bits 4 to 6.
	word, used := binary.Uvarint(buf[:n])
	if used <= 0 || word > math.MaxInt64 || depth > maxDeltaDepth {
		return "", nil, ErrCorrupt
	}
	code, size := word>>4&7, int64(word>>7<<4|word&15)
	var base []byte
	switch {
	case code >= 1 && code <= 4:
		kind = [...]string{"commit", "tree", "blob", "tag"}[code-1]
	case code == offsetDelta:
		back, length := offsetVarint(buf[used:n])
		used += length
		kind, base, err = r.readPacked(p, offset-back, depth+1)
	case code == namedDelta && used+r.idSize <= n:
		kind, base, err = r.read(ID(buf[used:used+r.idSize]), depth+1)
		used += r.idSize
	default:
		err = ErrCorrupt
	}
	if err != nil {
		return "", nil, err
	}
	// Deflate can spend any number of bytes on nothing, so bound its input too.
	z, err := zlib.NewReader(bufio.NewReaderSize(io.NewSectionReader(p.data, offset+int64(used), 2*size+1024), 1024))
	if err != nil {
		return "", nil, ErrCorrupt
	}
	if data, err = r.readSized(z, size); err == nil && code >= offsetDelta {
		data, err = r.applyDelta(base, data)
	}
	if err != nil {
		return "", nil, err
	}
	if p.baseBytes += len(data) + stepEffort; p.baseBytes > maxBaseBytes {
		clear(p.bases)
		p.baseBytes = 0
	}
	p.bases[offset] = object{kind, data}
	return kind, data, nil
}

func (r *Repo) applyDelta(base, delta []byte) ([]byte, error) {
	_, n := binary.Uvarint(delta) // the size of the base
	size, m := binary.Uvarint(delta[max(n, 0):])
	if n <= 0 || m <= 0 {
		return nil, ErrCorrupt
	}
	if size > maxObject || r.spend(int(size)) != nil {
		return nil, ErrTooLarge
	}
	out := make([]byte, 0, size)
	for delta = delta[n+m:]; len(delta) > 0; {
		var piece []byte
		op := delta[0]
		delta = delta[1:]
		if op&0x80 == 0 { // insert that many bytes
			if int(op) > len(delta) {
				return nil, ErrCorrupt
			}
			piece, delta = delta[:op], delta[op:]
		} else { // copy: the bits say which bytes of offset and length follow
			var args [8]byte
			for i := range 7 {
				if op>>i&1 == 1 && len(delta) > 0 {
					args[i], delta = delta[0], delta[1:]
				}
			}
			start, length := int64(binary.LittleEndian.Uint32(args[:])), int64(binary.LittleEndian.Uint32(args[4:]))
			if length == 0 {
				length = 0x10000
			}
			if start+length > int64(len(base)) {
				return nil, ErrCorrupt
			}
			piece = base[start : start+length]
		}
		if len(out)+len(piece) > cap(out) {
			return nil, ErrCorrupt
		}
		out = append(out, piece...)
	}
	return out, nil
}
