package coredump

import (
	"bufio"
	"bytes"
	"cmp"
	"compress/flate"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"maps"
	"math"
	"slices"

	"github.com/gpusink/gpusink/internal/report"
)

const gzipMagic = "\x1f\x8b"

// openPacked opens a dump that is compressed with gzip, with no copy on disk. The section table
// comes last, so one pass finds what is needed and checks the whole file, and a second keeps that.
func openPacked(r io.ReaderAt, size int64) (*tree, error) {
	u, err := unpack(r, size)
	if err != nil {
		return nil, err
	}
	if header, err := u.Peek(headerSize); err != nil {
		if errors.Is(err, io.EOF) {
			return openTree(&input{r: bytes.NewReader(header)}, uint64(len(header)))
		}
		return nil, unpackError(err)
	}
	t, err := openTree(&input{r: u}, math.MaxInt64)
	if err != nil {
		return nil, cmp.Or(u.err, err)
	}
	rest, err := io.Copy(io.Discard, u)
	if err != nil {
		return nil, unpackError(err)
	}
	t.size = uint64(u.at + rest)

	needed, err := t.extents()
	if err != nil {
		return nil, err
	}
	if u, err = unpack(r, size); err != nil {
		return nil, err
	}
	for i := range needed {
		e := &needed[i]
		e.data = make([]byte, e.end-e.start)
		if _, err := u.ReadAt(e.data, e.start); err != nil {
			return nil, err
		}
	}
	t.in = newInput(needed, int64(t.size))
	return t, nil
}

func unpackError(err error) error {
	switch {
	case errors.Is(err, io.ErrUnexpectedEOF):
		return errors.New("the dump is cut short: its gzip data ends early")
	case errors.Is(err, gzip.ErrChecksum), errors.Is(err, gzip.ErrHeader), errors.As(err, new(flate.CorruptInputError)):
		return damaged("its gzip data is corrupt (%w)", err)
	}
	return fmt.Errorf("read the dump: %w", err)
}

// An unpacker reads only forwards, but a read may start within the last one's final buffer.
type unpacker struct {
	*bufio.Reader
	at  int64
	err error // The last failure is kept as it should be shown.
}

func unpack(r io.ReaderAt, size int64) (*unpacker, error) {
	z, err := gzip.NewReader(io.NewSectionReader(r, 0, size))
	if err != nil {
		return nil, unpackError(err)
	}
	return &unpacker{Reader: bufio.NewReaderSize(z, 64<<10)}, nil
}

func (u *unpacker) ReadAt(p []byte, offset int64) (n int, err error) {
	for n < len(p) && err == nil {
		var skipped int
		var ahead []byte
		skipped, err = u.Discard(int(offset + int64(n) - u.at))
		if u.at += int64(skipped); err == nil {
			ahead, err = u.Peek(min(len(p)-n, u.Size()))
			n += copy(p[n:], ahead)
		}
	}
	if errors.Is(err, io.EOF) {
		u.err = fmt.Errorf("the dump is cut short: it unpacks to %d bytes, but refers to %d from byte %d", u.at+int64(u.Buffered()), len(p), offset)
	} else if err != nil {
		u.err = unpackError(err)
	}
	return n, u.err
}

// An extent is a part of the unpacked dump.
type extent struct {
	start, end int64
	data       []byte
}

// extents are in order, and none touches another.
type extents []extent

// extents covers every section that may be read.
func (t *tree) extents() (all extents, err error) {
	sections := slices.AppendSeq(append([]section{t.devices, t.strings}, t.modules...), maps.Values(t.children))
	slices.SortFunc(sections, func(a, b section) int { return cmp.Compare(a.offset, b.offset) })
	var total int64
	for _, s := range sections {
		if err := t.holds(s.offset, s.size); err != nil {
			return nil, err
		}
		start, end := int64(s.offset), int64(s.offset+s.size)
		if len(all) == 0 || start > all[len(all)-1].end {
			all = append(all, extent{start: start, end: start})
		}
		last := &all[len(all)-1]
		total, last.end = total+max(0, end-last.end), max(end, last.end)
	}
	if total > maxRead {
		return nil, tooLarge("it is compressed and has over %s of tables and modules, so unpack it with gunzip first", report.Size(maxRead))
	}
	return all, nil
}

func (all extents) ReadAt(p []byte, offset int64) (int, error) {
	i, _ := slices.BinarySearchFunc(all, offset, func(e extent, offset int64) int { return cmp.Compare(e.end, offset) })
	if i == len(all) {
		return 0, io.EOF
	}
	return bytes.NewReader(all[i].data).ReadAt(p, offset-all[i].start)
}
