package finalizer_test

import (
	"runtime"
	"sync/atomic"
	"testing"
	"weak"

	"github.com/stretchr/testify/require"

	"github.com/gpusink/gpusink/finalizer"
	"github.com/gpusink/gpusink/sink"
)

// counted is an object of 8 bytes and its padding.
type counted[Padding any] struct {
	_        Padding
	released *atomic.Int64
}

func (c *counted[Padding]) free() error { return count(c.released) }

func count(released *atomic.Int64) error {
	released.Add(1)
	return nil
}

// BenchmarkMakeAndCollect times an object from its making to the end of its release.
// Size matters, since the runtime walks a list of a span's finalizers to add one.
func BenchmarkMakeAndCollect(b *testing.B) {
	b.Run("8 bytes", makeAndCollect[struct{}])
	b.Run("128 bytes", makeAndCollect[[120]byte])
}

func makeAndCollect[Padding any](b *testing.B) {
	const batch = 10_000
	free := (*counted[Padding]).free
	for _, c := range []struct {
		name string
		set  func(*finalizer.Queue, *counted[Padding]) error
	}{
		{"runtime.SetFinalizer", func(_ *finalizer.Queue, c *counted[Padding]) error {
			runtime.SetFinalizer(c, free)
			return nil
		}},
		// These are the calls that SetFinalizer cannot do without.
		{"runtime calls alone", func(_ *finalizer.Queue, c *counted[Padding]) error {
			cancelInRuntime(c)
			weak.Make(c)
			runtime.SetFinalizer(c, free)
			return nil
		}},
		{"SetFinalizer", func(q *finalizer.Queue, c *counted[Padding]) error {
			finalizer.SetFinalizer(q, c, free)
			return nil
		}},
		{"SetFinalizerWith", func(q *finalizer.Queue, c *counted[Padding]) error {
			_, err := finalizer.SetFinalizerWith(q, c, free, finalizer.Options{})
			return err
		}},
		{"Attach", func(q *finalizer.Queue, c *counted[Padding]) error {
			_, err := finalizer.Attach(q, c, c.released, count, finalizer.Options{})
			return err
		}},
	} {
		b.Run(c.name, func(b *testing.B) {
			q, released := finalizer.NewQueue(new(sink.Sink), finalizer.QueueOptions{}), new(atomic.Int64)
			b.ReportAllocs()
			for made := 1; made <= b.N; made++ {
				if err := c.set(q, &counted[Padding]{released: released}); err != nil {
					b.Fatal(err)
				}
				for (made%batch == 0 || made == b.N) && released.Load() < int64(made) {
					require.NoError(b, finalizer.Collect(b.Context()))
					require.NoError(b, q.Flush(b.Context()))
				}
			}
			require.EqualValues(b, b.N, released.Load())
		})
	}
}
