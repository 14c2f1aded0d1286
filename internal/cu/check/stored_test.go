package check_test

import (
	"bytes"
	"context"
	"crypto/sha256"
	_ "embed"
	"flag"
	"fmt"
	"log/slog"
	"math"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpusink/gpusink/cuda"
	"github.com/gpusink/gpusink/internal/cu/check"
	"github.com/gpusink/gpusink/internal/testkit/hardware"
	"github.com/gpusink/gpusink/internal/testkit/isolate"
)

// Users keep compiled kernels, so every release must run these ones and read their records.
// Never rebuild them: a new version gets files of its own.
var (
	//go:embed testdata/version1.ptx
	version1PTX []byte
	// It is what TestVersion1KernelsWriteTheStoredSlot leaves in its slot.
	//go:embed testdata/version1.slot
	version1Slot []byte
)

var writeSlot = flag.String("write-slot", "", "write the slot that the version 1 kernels fill on a GPU to this `file`")

const (
	slotVariable = "GPUSINK_TEST_SLOT"
	storedTag    = 0x0102030405060708
	everyValue   = "-100, 4000000000, -1099511627776, ffffffffffffffff, 1.50, 0.001, 97 and 0x10"
	badToken     = "token 99999 is outside a vocabulary of 1"
	tokens       = 512
)

func TestTheVersion1KernelsHaveNotBeenRebuilt(t *testing.T) {
	assert.Equal(t, "d13e2760cb3c6ba200515375f8df8f4e159253f214c818bd67cef53e98d321ab", fmt.Sprintf("%x", sha256.Sum256(version1PTX)))
}

func TestAStoredVersion1SlotIsRead(t *testing.T) { readVersion1(t, version1Slot) }

func readVersion1(t *testing.T, slot []byte) {
	require.Len(t, slot, 1024)
	slot = bytes.Clone(slot) // An embedded file need not be aligned.
	for _, form := range []check.Form{check.Ordinary, check.Fatal} {
		assert.True(t, check.Written(slot, form, storedTag))
		assert.False(t, check.Written(slot, form, storedTag+1))
	}
	ordinary, fatal := check.Read(slot, check.Ordinary), check.Read(slot, check.Fatal)
	assert.Equal(t, check.Record{
		Version: 1, Piece: 3, Later: 1, File: "checks.cu", Line: 8, Thread: [3]uint32{1},
		Format: "%d, %u, %lld, %llx, %.2f, %g, %d and %p",
		Values: []slog.Value{
			slog.IntValue(-100), slog.Uint64Value(4e9), slog.Int64Value(-1 << 40), slog.Uint64Value(math.MaxUint64),
			slog.Float64Value(1.5), slog.Float64Value(1e-3), slog.IntValue('a'), slog.Uint64Value(16),
		},
	}, ordinary)
	assert.Equal(t, everyValue, ordinary.Message())
	assert.Equal(t, check.Record{
		Version: 1, Piece: 5, File: "checks.cu", Line: 24, Block: [3]uint32{3}, Thread: [3]uint32{37},
		Format: "token %d is outside a vocabulary of %d", Values: []slog.Value{slog.IntValue(99999), slog.IntValue(1)},
	}, fatal)
	assert.Equal(t, badToken, fatal.Message())
}

// rig is a GPU with the version 1 kernels.
type rig struct {
	*testing.T
	ctx context.Context
	dev *cuda.Device
	mod *cuda.Module
	s   *cuda.Stream

	ids, passed *cuda.Buffer[int32]
	table, out  *cuda.Buffer[float32]
}

// onGPU gives a test its own process, since each ends in a trap.
func onGPU(t *testing.T, test func(*rig), env ...string) {
	hardware.Driver(t)
	hardware.TakeTurn(t)
	t.Setenv("GPUSINK_GUARD", "off") // Under -race the guard would stop the fault.
	isolate.Run(t, func() {
		ctx, cancel := context.WithTimeout(t.Context(), 30*time.Second)
		defer cancel()
		r := &rig{T: t, ctx: ctx}
		r.dev = must(cuda.Open(0))(t)
		r.mod, r.s = must(r.dev.LoadModule(ctx, version1PTX))(t), must(r.dev.NewStream())(t)
		ids := make([]int32, tokens)
		ids[3*128+37] = 99999
		r.ids, r.passed = cuda.Upload(r.s, ids), cuda.AllocOn[int32](r.s, 1)
		r.table, r.out = cuda.Upload(r.s, []float32{1}), cuda.AllocOn[float32](r.s, tokens)
		test(r)
	}, env...)
}

func must[T any](v T, err error) func(*testing.T) T {
	return func(t *testing.T) T {
		t.Helper()
		require.NoError(t, err)
		return v
	}
}

func (r *rig) kernel(name string) *cuda.Kernel { return must(r.mod.Kernel(name))(r.T) }

func (r *rig) everyValue(s *cuda.Stream, check cuda.Arg) {
	s.Launch(r.kernel("every_value"), cuda.Grid1D(64, 64), check, cuda.Value(int32(100)), r.passed.Out())
}

func (r *rig) embed(s *cuda.Stream, kernel string, check cuda.Arg) {
	s.Launch(r.kernel(kernel), cuda.Grid1D(tokens, 128),
		check, r.ids.In(), r.table.In(), cuda.Value(int32(1)), r.out.Out(), cuda.Value(int32(tokens)))
}

func (r *rig) failure() (failed *cuda.CheckError) {
	r.Helper()
	require.ErrorAs(r, r.s.Sync(r.ctx), &failed)
	return failed
}

func TestVersion1KernelsFailTheirChecks(t *testing.T) {
	onGPU(t, func(r *rig) {
		r.everyValue(r.s, cuda.Check())
		assert.EqualError(t, r.failure(), "check failed at checks.cu:8, block 0, thread 1: "+everyValue)

		r.s.Replay(must(r.dev.Capture(r.ctx, func(s *cuda.Stream) error {
			r.out.Fill(s, 0)
			r.embed(s, "embed", cuda.Check())
			r.everyValue(s, cuda.Check())
			return nil
		}))(t))
		failed := r.failure()
		assert.ErrorContains(t, failed, `kernel "embed", launch 2`)
		assert.ErrorContains(t, failed, "checks.cu:17, block 3, thread 37: "+badToken+" (and checks failed in 1 later piece)")
		require.NoError(t, r.dev.Err())

		r.embed(r.s, "embed_fatal", cuda.Check())
		assert.EqualError(t, r.failure(), "check failed at checks.cu:24, block 3, thread 37: "+badToken)
		assert.Error(t, r.dev.Err())
	})
}

// This test lays the parameter out by itself, so that it has the slot to look at.
func TestVersion1KernelsWriteTheStoredSlot(t *testing.T) {
	onGPU(t, func(r *rig) {
		claims, records := cuda.Upload(r.s, make([]uint64, 3)), must(cuda.AllocPinned[byte](r.ctx, r.dev, 1024))(t)
		var slot []byte
		require.NoError(t, records.Access(r.ctx, func(b []byte) error {
			slot = b // Access would be refused after the trap, but the memory stays.
			return nil
		}))
		piece := func(n uint64) cuda.Arg {
			return cuda.Value([4]uint64{uint64(claims.Addr()), uint64(records.Addr()), storedTag, n})
		}
		r.everyValue(r.s, piece(3))
		r.s.Launch(r.kernel("long_text"), cuda.Grid1D(1, 1), piece(4))
		r.embed(r.s, "embed_fatal", piece(5))
		require.ErrorAs(t, r.s.Sync(r.ctx), new(*cuda.PoisonedError))
		slot = bytes.Clone(slot)
		_, _ = claims.Close(), records.Close() // This keeps both until now. A dead device frees nothing.

		if path := os.Getenv(slotVariable); path != "" {
			require.NoError(t, os.WriteFile(path, slot, 0o644))
		}
		readVersion1(t, slot)
		assert.Equal(t, version1Slot, slot)
	}, slotVariable+"="+*writeSlot)
}
