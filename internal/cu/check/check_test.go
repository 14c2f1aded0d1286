package check

import (
	"encoding/binary"
	"log/slog"
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/gpusink/gpusink/internal/cu/raw"
)

func values(list ...any) (vs []slog.Value) {
	for _, v := range list {
		vs = append(vs, slog.AnyValue(v))
	}
	return vs
}

func TestTheLayoutsHaveTheHeadersSizes(t *testing.T) {
	assert.Equal(t, RecordBytes, binary.Size(layout{}))
	assert.Equal(t, ParamBytes, raw.Size[Param]())
}

func TestMessage(t *testing.T) {
	for _, c := range []struct {
		format string
		values []slog.Value
		want   string
	}{
		{"token %d of %u\n", values(-3, uint(7)), "token -3 of 7"},
		{"%lld %zu %05i %#x %X %o", values(math.MinInt64, uint64(math.MaxUint64), 42, 255, 255, 8), "-9223372036854775808 18446744073709551615 00042 0xff FF 10"},
		{"%f %.2f %g %e", values(1.5, 2.345678, 1.0/3, 1e10), "1.500000 2.35 0.333333 1.000000e+10"},
		{"%p is 100%% %s", values(uint(0x7f00), 5), "0x7f00 is 100% 5"},
		{"%d and %f", values(0.5, 3), "0.5 and 3"},
		{"%d and %d", values(1), "1 and %d"},
		{"width %*d, limit %d", values(4, 7, 9), "width    7, limit 9"},
		{"%*d", values(4), "%*d 4"},
		{"%*d", values(math.MaxInt64, 1), strings.Repeat(" ", 149) + "1"},
		{"%d %u %d %lc", values(1<<40, -1<<40, uint64(math.MaxUint64), 'é'), "1099511627776 -1099511627776 18446744073709551615 é"},
		{"none", values(1, 2.5), "none 1 2.5"},
		{"%999999999d %n %", values(1), "%999999999d %n % 1"},
	} {
		assert.Equal(t, c.want, Record{Format: c.format, Values: c.values}.Message())
	}
}

func TestTheFirstFailureOfEachLaunchAndFormIsKept(t *testing.T) {
	claims, slot := make([]uint64, 3), make([]byte, SlotRecordBytes)
	write := func(p Param, form Form, format string) { Write(p, claims, slot, form, Record{Format: format}) }
	write(Param{Tag: 7, Piece: 1}, Ordinary, "first")
	write(Param{Tag: 7, Piece: 1}, Ordinary, "another thread")
	write(Param{Tag: 7, Piece: 2}, Ordinary, "another piece")
	assert.Equal(t, Record{Version: 1, Piece: 1, Later: 1, Format: "first"}, Read(slot, Ordinary))
	assert.False(t, Written(slot, Fatal, 7))
	assert.False(t, Written(slot, Ordinary, 8))

	write(Param{Tag: 8}, Ordinary, strings.Repeat("x", 300))
	assert.Equal(t, Record{Version: 1, Format: strings.Repeat("x", 256) + "..."}, Read(slot, Ordinary))
}

func TestLongTextIsCutBetweenCharacters(t *testing.T) {
	for extra := range 4 {
		slot, ascii := make([]byte, SlotRecordBytes), strings.Repeat("x", extra)
		long := strings.Repeat("😀", 100)
		Write(Param{Tag: 1}, make([]uint64, 3), slot, Ordinary, Record{File: long + ascii, Format: ascii + long})
		r := Read(slot, Ordinary)
		assert.Equal(t, "..."+strings.Repeat("😀", (136-extra)/4)+ascii, r.File)
		assert.Equal(t, ascii+strings.Repeat("😀", (256-extra)/4)+"...", r.Format)
	}
}

func FuzzRead(f *testing.F) {
	slot := make([]byte, SlotRecordBytes)
	Write(Param{Tag: 1}, make([]uint64, 3), slot, Ordinary, Record{File: "k.cu", Format: "%99.99f %d %p", Values: values(1e308, -1, uint(2))})
	f.Add(slot[:RecordBytes])
	f.Fuzz(func(t *testing.T, record []byte) {
		r := Read(slices.Concat(record, make([]byte, SlotRecordBytes)), Ordinary)
		assert.LessOrEqual(t, len(r.File), 140)
		assert.LessOrEqual(t, len(r.Values), MostValues)
		assert.Less(t, len(r.Message()), 4096)
	})
}
