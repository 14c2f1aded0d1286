package coredump_test

import (
	"fmt"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpusink/gpusink/cmd/gpusink/internal/coredump"
	"github.com/gpusink/gpusink/cmd/gpusink/internal/coredump/dumpfile"
	"github.com/gpusink/gpusink/cmd/gpusink/internal/coredump/realdumps"
)

func dim(x, y, z uint32) coredump.Dim { return coredump.Dim{X: x, Y: y, Z: z} }

func line(n int) coredump.Source { return coredump.Source{File: "/src/faults.cu", Line: n} }

// answer is what the source, the program's output and the disassembly say of a real dump.
func answer(t *testing.T, name string) (f coredump.Fault, place string) {
	table, out := realdumps.Addresses(t, name)
	device := coredump.Device{Name: "NVIDIA H100 80GB HBM3"}
	l := &coredump.Launch{
		Device: device, Grid: dim(4, 1, 1), Block: dim(128, 1, 1),
		Params: le.AppendUint64(le.AppendUint64(le.AppendUint64(nil, table), 1<<40), out),
		Layout: []coredump.Param{{Offset: 0, Size: 8}, {Offset: 8, Size: 8}, {Offset: 16, Size: 8}},
	}
	f = coredump.Fault{
		Exception: coredump.IllegalAddress, Device: device, Kernel: "gather", Offset: ptr[uint64](0x140), Source: line(20),
		Launch: l, Block: ptr(dim(3, 0, 0)), Warp: ptr(1), Warps: 1,
	}
	place = "at faults.cu:20, block 3, warp 1"
	switch name {
	case "load", "jit", "busy", "graph":
	case "no-lines":
		f.Source, f.NoLineInfo, place = coredump.Source{}, true, "at offset 0x140, block 3, warp 1"
	case "inlined":
		f.Kernel, *f.Offset, f.Source, f.InlinedAt = "gather_inlined", 0xd0, line(14), line(24)
		place = "at faults.cu:14 (inlined at faults.cu:24), block 3, warp 1"
	case "called":
		f.Kernel, *f.Offset, f.Source = "gather_called", 0x50, line(16)
		f.Function = "_ZN37_INTERNAL_1b984ac0_9_faults_cu_gather6calledEPKfx"
		place = `at faults.cu:16 in function "called" (` + f.Function + "), block 3, warp 1"
	case "last-store":
		f = coredump.Fault{Exception: coredump.IllegalAddress, Device: device, Kernel: "store", Offset: ptr[uint64](0x90), Source: line(32)}
		place = "at faults.cu:32"
	case "misaligned":
		f.Exception, f.Kernel, *f.Offset, f.Source, f.Thread = coredump.MisalignedAddress, "store", 0x90, line(32), ptr(dim(37, 0, 0))
		l.Params, l.Layout = le.AppendUint64(nil, out+1), l.Layout[:1]
		place = "at faults.cu:32, block 3, warp 1, thread 37"
	case "assert":
		f.Exception, f.Kernel, *f.Offset, f.Source, f.Thread = coredump.Assert, "bounded", 0x170, line(36), ptr(dim(37, 0, 0))
		l.Params, l.Layout = []byte{0xf9, 0xff, 0xff, 0xff}, []coredump.Param{{Size: 4}}
		place = "at faults.cu:36, block 3, warp 1, thread 37"
	case "trap":
		f.Exception, f.Kernel, *f.Offset, f.Source, f.Thread = coredump.Trap, "stop", 0x60, line(40), ptr(dim(37, 0, 0))
		l.Params, l.Layout = []byte{}, nil
		place = "at faults.cu:40, block 3, warp 1, thread 37"
	case "template":
		f.Kernel, *f.Offset, f.Source = "_ZN5model5scaleILi4EEEvPKfxPf", 0x100, line(45)
		l.Grid, l.Block, f.Block, *f.Warp, f.Warps = dim(2, 3, 2), dim(32, 4, 1), ptr(dim(0, 2, 1)), 3, 2
		place = "at faults.cu:45, block (0, 2, 1), warp 3, and 1 more warp"
	default:
		t.Fatalf("%s has no answer", name)
	}
	l.Kernel = f.Kernel
	return f, place
}

func TestRealDumps(t *testing.T) {
	for _, name := range realdumps.Names() {
		t.Run(name, func(t *testing.T) {
			dump := read(t, realdumps.Bytes(t, name))
			want, place := answer(t, name)
			var launches []*coredump.Launch
			if want.Launch != nil {
				launches = []*coredump.Launch{want.Launch}
			}
			require.Equal(t, &coredump.Dump{Faults: []coredump.Fault{want}, Running: launches}, dump)
			assert.Equal(t, launches, guilty(dump))
			assert.Equal(t, place, dump.Faults[0].Place())
			assert.Equal(t, name == "no-lines", dump.Faults[0].Advice() != "")
		})
	}
}

func TestEntriesOfOlderAndNewerDrivers(t *testing.T) {
	for _, name := range []string{"load", "assert", "trap", "template"} {
		older, newer := edit(t, name), edit(t, name)
		older.resize(devices, 72)
		older.resize(grids, 104)
		older.resize(sms, 8)
		older.resize(blocks, 24)
		older.resize(warps, 32)
		older.resize(threads, 48)
		for kind := sms; kind <= threads; kind++ {
			newer.resize(kind, 200)
		}
		want := read(t, realdumps.Bytes(t, name))
		assert.Equal(t, want, read(t, older.bytes()), name)
		assert.Equal(t, want, read(t, newer.bytes()), name)
	}
}

func TestAWarpIsNumberedWithinItsBlock(t *testing.T) {
	d := edit(t, "load")
	for i, warp := range d.entries(warps) {
		le.PutUint32(warp[8:], uint32(40+i)) // its slot in the SM
	}
	assert.Equal(t, ptr(1), onlyFault(t, d.bytes()).Warp)
}

func TestAThreadThatRanOnIsNotNamed(t *testing.T) {
	d := edit(t, "misaligned")
	thread := d.entries(threads)[0]
	le.PutUint64(thread, le.Uint64(thread)+16)
	assert.Equal(t, "at faults.cu:32, block 3, warp 1", onlyFault(t, d.bytes()).Place())
}

func gather(e coredump.Exception, row byte) dumpfile.Fault {
	return dumpfile.Fault{Exception: e, Kernel: "gather", Grid: dim(4, 1, 1), Block: dim(64, 1, 1), Params: []byte{row}}
}

func TestARunningLaunchIsNotBlamedForAWarpThatEnded(t *testing.T) {
	d := edit(t, "load")
	for _, warp := range d.entries(warps) {
		le.PutUint32(warp[24:], 0)
	}
	for _, thread := range d.entries(threads) {
		le.PutUint32(thread[32:], 0)
	}
	dump := read(t, d.bytes())
	require.Len(t, dump.Faults, 1)
	assert.Equal(t, "gather", dump.Faults[0].Kernel)
	assert.Equal(t, "at faults.cu:20", dump.Faults[0].Place())
	assert.Empty(t, guilty(dump))
	assert.Len(t, dump.Running, 1)
}

func TestAWarpIsNotBlamedForAnotherKernelsInstruction(t *testing.T) {
	ended := dumpfile.Fault{Exception: coredump.IllegalAddress, Kernel: "store", Source: line(32), Ended: true}
	d := parse(t, dumpfile.Bytes(ended, gather(coredump.IllegalAddress, 1)))
	sm := d.entries(sms)
	copy(d.entries(warps)[0][:8], sm[0][16:])
	copy(sm[1], sm[0])
	clear(sm[0])
	f := onlyFault(t, d.bytes())
	assert.Equal(t, "store", f.Kernel)
	assert.Equal(t, "at faults.cu:32", f.Place())
	assert.Nil(t, f.Launch)
}

func TestAnExceptionOfTheWholeDeviceBlamesNoLaunch(t *testing.T) {
	dump := read(t, dumpfile.Bytes(gather(coredump.DeviceIllegalAddress, 1), gather(coredump.DeviceIllegalAddress, 2)))
	assert.Equal(t, []coredump.Fault{{Exception: coredump.DeviceIllegalAddress}}, dump.Faults)
	assert.Len(t, dump.Running, 2)
}

func TestGridsWithOneIDAreNotGuessedBetween(t *testing.T) {
	d := parse(t, dumpfile.Bytes(gather(coredump.IllegalAddress, 1), gather(0, 2)))
	copy(d.entries(grids)[1][:8], d.entries(grids)[0])
	f := onlyFault(t, d.bytes())
	assert.Equal(t, "gather", f.Kernel)
	assert.Nil(t, f.Launch)
}

func TestEachFaultIsListed(t *testing.T) {
	ended, elsewhere := gather(coredump.IllegalAddress, 1), gather(coredump.Trap, 5)
	ended.Ended, elsewhere.Device.Ordinal, elsewhere.Kernel = true, 1, "stop"
	dump := read(t, dumpfile.Bytes(ended, gather(coredump.IllegalAddress, 2), gather(0, 3), gather(coredump.Assert, 4), elsewhere))
	var got []string
	for _, f := range dump.Faults {
		got = append(got, fmt.Sprint(f.Exception, " in ", f.Kernel, " on ", f.Device.Ordinal, f.Launch != nil))
	}
	assert.Equal(t, []string{
		"illegal address in gather on 0 true", "failed assert in gather on 0 true", "trap in stop on 1 true", "illegal address in gather on 0 false",
	}, got)
	var rows []byte
	for _, l := range guilty(dump) {
		rows = append(rows, l.Params...)
	}
	assert.Equal(t, []byte{2, 4, 5}, rows)
	assert.Len(t, dump.Running, 4)
}

func TestFaultsPastTheListAreCounted(t *testing.T) {
	faults := slices.Concat(slices.Repeat([]dumpfile.Fault{gather(0, 0)}, 40), slices.Repeat([]dumpfile.Fault{gather(coredump.IllegalAddress, 7)}, 20))
	dump := read(t, dumpfile.Bytes(faults...))
	assert.Equal(t, []int{16, 4, 32}, []int{len(guilty(dump)), dump.Unlisted, len(dump.Running)})
	assert.Equal(t, []byte{7}, guilty(dump)[15].Params)
}

func TestCodeThatWasNeverLoadedIsNotMatched(t *testing.T) {
	d := edit(t, "last-store")
	for _, sm := range d.entries(sms) {
		le.PutUint64(sm[16:], 0x100) // where several unloaded functions are
	}
	f := onlyFault(t, d.bytes())
	assert.Equal(t, &coredump.Fault{Exception: coredump.IllegalAddress, Device: f.Device}, f)
}

func TestAFunctionOutsideItsKernel(t *testing.T) {
	// Separate compilation leaves a function so.
	d := edit(t, "called")
	d.editModule(func(m *draft) {
		for symbol := range slices.Chunk(m.named(".symtab").data, 24) {
			if symbol[5] == 0x10 {
				le.PutUint64(symbol[16:], 0xf0)
			}
		}
	})
	assert.Equal(t, read(t, realdumps.Bytes(t, "called")), read(t, d.bytes()))
}

func TestMissingParametersAreNotTakenForNone(t *testing.T) {
	d := edit(t, "load")
	d.all(params)[0].data = nil
	l := onlyFault(t, d.bytes()).Launch
	assert.Nil(t, l.Params)
	assert.Nil(t, l.Layout)
}

func TestAWarpAtAStoreMayOnlyHaveTheGuiltyOnesSlot(t *testing.T) {
	// The real dump of a bad load, with a store in the load's place.
	d := edit(t, "load")
	d.editModule(func(module *draft) { le.PutUint16(module.named(".text.gather").data[0x140:], 0x7986) })
	f := onlyFault(t, d.bytes())
	assert.True(t, f.Doubtful)
	assert.Equal(t, "at faults.cu:20, probably block 3, warp 1", f.Place())

	for _, thread := range d.entries(threads) {
		le.PutUint64(thread, le.Uint64(thread)-0x100)
	}
	f = onlyFault(t, d.bytes())
	assert.Nil(t, f.Launch, "the warp has not come to the store")
	assert.Equal(t, "at faults.cu:20", f.Place())
}
