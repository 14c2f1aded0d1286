package finalizer_test

import (
	"runtime"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/gpusink/gpusink/finalizer"
	"github.com/gpusink/gpusink/sink"
)

type counted struct{ released *atomic.Int64 }

func (c *counted) free() error { return count(c.released) }

func count(released *atomic.Int64) error {
	released.Add(1)
	return nil
}

// BenchmarkMakeAndCollect times an object from its making to the end of its release.
func BenchmarkMakeAndCollect(b *testing.B) {
	const batch = 10_000
	for _, c := range []struct {
		name string
		set  func(*finalizer.Queue, *counted) error
	}{
		{"runtime.SetFinalizer", func(_ *finalizer.Queue, c *counted) error {
			runtime.SetFinalizer(c, (*counted).free)
			return nil
		}},
		{"SetFinalizer", func(q *finalizer.Queue, c *counted) error {
			finalizer.SetFinalizer(q, c, (*counted).free)
			return nil
		}},
		{"SetFinalizerWith", func(q *finalizer.Queue, c *counted) error {
			_, err := finalizer.SetFinalizerWith(q, c, (*counted).free, finalizer.Options{})
			return err
		}},
		{"Attach", func(q *finalizer.Queue, c *counted) error {
			_, err := finalizer.Attach(q, c, c.released, count, finalizer.Options{})
			return err
		}},
	} {
		b.Run(c.name, func(b *testing.B) {
			q, released := finalizer.NewQueue(new(sink.Sink), finalizer.QueueOptions{}), new(atomic.Int64)
			b.ReportAllocs()
			for made := 1; made <= b.N; made++ {
				if err := c.set(q, &counted{released}); err != nil {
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
