package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"

	"github.com/gpusink/gpusink/cuda"
	"github.com/gpusink/gpusink/finalizer"
	"github.com/gpusink/gpusink/internal/cu/driver"
	"github.com/gpusink/gpusink/internal/rt"
	"github.com/gpusink/gpusink/internal/testkit/kernels"
	"github.com/gpusink/gpusink/stream"
)

// Each scene prints the error that it provokes, and returns one only if that was
// not the right one.
var scenes = []struct {
	title string
	run   func(*demo, context.Context) error
}{
	{"A saxpy, checked against the CPU:", (*demo).saxpy},
	{"A free fails after garbage collection. The next Sync returns:", (*demo).failedFree},
	{"A stream callback fails. The next Sync returns:", (*demo).failedCallback},
	{"A 1 TiB buffer is allocated on a stream. Reading it returns:", (*demo).hugeRead},
	{"A kernel is given a token outside its vocabulary, and its own check finds that. Reading its output returns:", (*demo).failedCheck},
	{"A kernel that has no checks writes one element too many, with the guard on. Reading its output returns:", (*demo).overrun},
	{"One launch among many writes to an illegal address. The next Sync returns:", (*demo).fault},
}

// expect prints err as it was returned.
func expect(err error, right bool, want string) error {
	fmt.Println(indent("   ", fmt.Sprint(err)))
	if !right {
		return errors.New("that should have been " + want)
	}
	return nil
}

func hasCode(err error, code driver.Result) bool {
	return errors.Is(err, &cuda.DriverError{Code: int(code)})
}

func (d *demo) saxpy(ctx context.Context) error {
	const n = 1 << 20
	if err := checkSaxpy(ctx, d.mod, d.s, n); err != nil {
		return err
	}
	fmt.Printf("   all %d elements are right\n", n)
	return nil
}

func (d *demo) failedFree(ctx context.Context) error {
	pools, err := d.dev.Attribute(cuda.Attribute(driver.MemoryPoolsSupported))
	pooled := err == nil && pools != 0 && d.drv.Supports(driver.Pools)
	if err := d.dropFreedBuffer(ctx, pooled); err != nil {
		return err
	}
	if err := finalizer.Collect(ctx); err != nil {
		return err
	}
	if !pooled { // the buffer has only gone to a cache
		d.dev.Record(d.dev.Trim(ctx))
	}
	err = d.dev.Sync(ctx)
	return expect(err, hasCode(err, driver.InvalidValue) && cuda.ResultOK(err), "a deferred invalid value")
}

// dropFreedBuffer frees a buffer as a careless library would, and forgets it.
func (d *demo) dropFreedBuffer(ctx context.Context, pooled bool) error {
	cache := cuda.AllocOn[byte](d.s, 64<<20, cuda.Label("kv-cache"))
	d.s.Run("careless free", func(n cuda.Native) error {
		free := d.drv.MemFree
		if pooled {
			free = func(p driver.Ptr) driver.Result { return d.drv.MemFreeAsync(p, driver.Stream(n.Stream)) }
		}
		if r := free(driver.Ptr(cache.Addr())); r != driver.Success {
			return &cuda.DriverError{Code: int(r)}
		}
		return nil
	}, cache.InOut())
	return d.s.Sync(ctx)
}

func (d *demo) failedCallback(ctx context.Context) error {
	refused := errors.New("publish the result: the client has gone")
	d.s.Callback(func(context.Context, error) error { return refused })
	err := d.s.Sync(ctx)
	return expect(err, errors.Is(err, refused), "the callback's error")
}

func (d *demo) hugeRead(ctx context.Context) error {
	const tebibyte = 1 << 40
	huge := cuda.AllocOn[[1 << 10]byte](d.s, tebibyte>>10, cuda.Label("huge"))
	first, err := huge.Slice(0, 1)
	if err != nil {
		return err
	}
	err = first.Download(ctx, d.s, make([][1 << 10]byte, 1))
	var oom *cuda.OutOfMemoryError
	if err := expect(err, errors.As(err, &oom) && oom.Bytes == tebibyte && !cuda.ResultOK(err), "out of memory"); err != nil {
		return err
	}
	return d.stillWorks(ctx, huge.Close())
}

func (d *demo) failedCheck(ctx context.Context) error {
	mod, err := loadKernels(ctx, d.dev, kernels.ChecksPTX)
	if err != nil {
		return err
	}
	embed, err := mod.Kernel("embed")
	if err != nil {
		return err
	}
	const vocabulary, n, bad = 32000, 512, 99999
	tokens := make([]int32, n)
	tokens[3*128+37] = bad
	ids, table := cuda.Upload(d.s, tokens), cuda.Upload(d.s, make([]float32, vocabulary))
	out := cuda.AllocOn[float32](d.s, n, cuda.Label("embeddings"))
	d.s.Launch(embed, cuda.Grid1D(n, 128), cuda.Check(), ids.In(), table.In(), cuda.Value(int32(vocabulary)), out.Out(), cuda.Value(int32(n)))
	err = out.Download(ctx, d.s, make([]float32, n))
	var failed *cuda.CheckError
	right := errors.As(err, &failed) && len(failed.Values) == 2 && failed.Values[0].Equal(slog.IntValue(bad)) && !cuda.ResultOK(err)
	if err := expect(err, right, "a failed check"); err != nil {
		return err
	}
	return d.stillWorks(ctx, errors.Join(ids.Close(), table.Close(), out.Close(), mod.Close()))
}

func (d *demo) overrun(ctx context.Context) error {
	mod, err := loadKernels(ctx, d.dev, kernels.PTX, cuda.GuardModule(cuda.GuardFull))
	if err != nil {
		return err
	}
	scale, err := mod.Kernel("scale")
	if err != nil {
		return err
	}
	if coverage, why := scale.Coverage(); coverage != cuda.WhollyGuarded {
		fmt.Printf("   It was not run, since here it is %s.\n", coverageText(coverage.String(), why))
		return mod.Close()
	}
	const n = 1001
	x, hidden := cuda.Upload(d.s, make([]float32, n+1)), cuda.AllocOn[float32](d.s, n, cuda.Label("hidden"))
	d.s.Launch(scale, cuda.Grid1D(n+1, 256), x.In(), hidden.Out(), cuda.Value(float32(2)), cuda.Value(int32(n+1)))
	err = hidden.Download(ctx, d.s, make([]float32, n))
	var caught *cuda.GuardError
	if err := expect(err, errors.As(err, &caught) && caught.Offset == 4*n && !cuda.ResultOK(err), "a write past the end"); err != nil {
		return err
	}
	return d.stillWorks(ctx, errors.Join(x.Close(), hidden.Close(), mod.Close()))
}

func (d *demo) stillWorks(ctx context.Context, closing error) error {
	if err := errors.Join(closing, checkSaxpy(ctx, d.mod, d.s, 1000)); err != nil {
		return err
	}
	fmt.Println("   The device still works: the next saxpy is right.")
	return nil
}

func (d *demo) fault(ctx context.Context) error {
	noop, err := d.mod.Kernel("noop")
	if err != nil {
		return err
	}
	store, err := d.mod.Kernel("store")
	if err != nil {
		return err
	}
	// Only a device knows how it reads GPUSINK_BLAME.
	blame, err := rt.Blame()
	if err != nil {
		return err
	}

	one := cuda.Grid1D(1, 1)
	innocent := func() {
		for range 100 {
			d.s.Launch(noop, one)
		}
	}
	innocent()
	d.s.Launch(store, one, cuda.Value(uint64(16)))
	innocent()
	err = d.s.Sync(ctx)

	var poisoned *cuda.PoisonedError
	right := errors.As(err, &poisoned) && hasCode(err, driver.IllegalAddress)
	if !blame {
		return expect(err, right, "an illegal address")
	}
	right = right && slices.ContainsFunc(poisoned.Suspects, func(e stream.Entry) bool {
		return e.Name == "store" && strings.Contains(e.Site, "scenes.go:")
	})
	return expect(err, right, `an illegal address that names the kernel "store" and its line`)
}
