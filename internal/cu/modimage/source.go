package modimage

import (
	"bytes"
	"errors"
	"fmt"
	"strconv"

	"github.com/klauspost/compress/zstd"
	"github.com/pierrec/lz4/v4"

	"github.com/gpusink/gpusink/internal/cu/ptx"
)

// PTX gives the normalized PTX of the code that a device of this architecture gets from the image,
// or says why there is none. With an arch of 0 it gives the newest.
func (img *Image) PTX(arch int) (string, error) {
	switch img.Kind {
	case PTX:
		return string(img.Bytes[:len(img.Bytes)-1]), nil
	case Cubin:
		if text, found := ptx.Attached(img.Bytes); found {
			return clean(text), nil
		}
		return "", errNoPTX
	case Fatbin:
	default:
		return "", errNoPTX
	}
	var best fatbinEntry
	bestRank, machine, held := 0, uint32(0), false
	entries, _ := span(img.Bytes, uint64(le.Uint16(img.Bytes[6:])), le.Uint64(img.Bytes[8:])) // Parse has checked the bounds.
	for e, rest, ok := cutEntry(entries); ok; e, rest, ok = cutEntry(rest) {
		rank := preference(e.target(), arch)
		if arch == 0 {
			rank = preference(e.target(), int(e.arch))
		}
		switch held = held || e.kind == entryPTX; {
		case e.kind == entryCubin && rank > 0 && arch != 0:
			machine = max(machine, e.arch)
		case e.kind == entryPTX && rank > bestRank:
			best, bestRank = e, rank
		}
	}
	switch {
	case !held:
		return "", errNoPTX
	case bestRank == 0:
		return "", errors.New("none of the image's PTX runs on sm_" + strconv.Itoa(arch))
	case best.arch < machine:
		// The source may have asked which architecture it is being compiled for.
		return "", fmt.Errorf("the image's PTX is for %s, so it may not be the code that this device gets, which is for sm_%d", best.target(), machine)
	}
	text, err := best.unpack()
	if err != nil {
		return "", fmt.Errorf("the image's PTX cannot be decompressed: %w", err)
	}
	return clean(text), nil
}

func clean(text []byte) string {
	text, _, _ = bytes.Cut(text, []byte{0})
	return string(normalize(text))
}

var errNoPTX = errors.New("the image holds no PTX")

func (e fatbinEntry) unpack() ([]byte, error) {
	const mostLZ4Ratio = 255
	switch {
	case !e.compressed:
		return e.payload, nil
	case e.flags&entryZstd != 0:
		d, err := zstd.NewReader(nil, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxMemory(MaxSize))
		if err != nil {
			return nil, err
		}
		defer d.Close()
		return d.DecodeAll(e.payload[:e.packedSize], nil)
	case e.flags&entryLZ4 != 0:
		text := make([]byte, min(e.unpackedSize, mostLZ4Ratio*e.packedSize, MaxSize))
		n, err := lz4.UncompressBlock(e.payload[:e.packedSize], text)
		return text[:max(n, 0)], err
	}
	return nil, errors.New("its method is neither zstd nor LZ4")
}
