package cudatest_test

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpusink/gpusink/cuda"
	"github.com/gpusink/gpusink/cuda/cudatest"
	"github.com/gpusink/gpusink/internal/testkit/kernels"
)

func TestARigWorksInABubble(t *testing.T) {
	for name, test := range map[string]func(*testing.T, *cudatest.Rig, *cuda.Stream){
		"a hold outlasts a deadline": func(t *testing.T, r *cudatest.Rig, s *cuda.Stream) {
			release, began := r.Hold(s), time.Now()
			ctx, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
			defer cancel()
			assert.ErrorIs(t, s.Sync(ctx), context.DeadlineExceeded)
			assert.Equal(t, 100*time.Millisecond, time.Since(began))
			release()
			assert.NoError(t, s.Sync(t.Context()))
		},
		"dropped handles are collected": func(t *testing.T, r *cudatest.Rig, s *cuda.Stream) {
			released := make(chan struct{}) // Closing this from outside the bubble would end the process.
			_, attached := r.Device.Attach(func() error { close(released); return nil })
			_, pinned := cuda.AllocPinned[byte](t.Context(), r.Device, 8)
			_, loaded := r.Device.LoadModule(t.Context(), kernels.PTX)
			other, err := r.Device.NewStream()
			require.NoError(t, errors.Join(attached, pinned, loaded, err))
			other.RecordEvent(cuda.Upload(other, []int32{1}).In())
			r.Collect()
			<-released
			assert.Equal(t, 1, r.Device.Stats().Live, "only the stream is left")
			assert.NoError(t, s.Sync(t.Context()))
		},
		"a free fails after collection": func(t *testing.T, r *cudatest.Rig, s *cuda.Stream) {
			r.Inject(cudatest.Fault{Op: cudatest.OpFree, Nth: 1})
			cuda.Upload(s, []int32{1})
			r.Collect()
			assert.ErrorContains(t, s.Sync(t.Context()), "deferred: free buffer")
		},
		"memory runs out": func(t *testing.T, r *cudatest.Rig, _ *cuda.Stream) {
			for range 10 { // Only a collection makes room.
				_, err := cuda.Alloc[byte](t.Context(), r.Device, 3<<20)
				require.NoError(t, err)
			}
			r.Collect()
		},
		"the device is poisoned": func(t *testing.T, r *cudatest.Rig, s *cuda.Stream) {
			require.NoError(t, r.Device.Probe(t.Context()))
			r.Inject(cudatest.Fault{Op: cudatest.OpUpload, Code: 700})
			cuda.Upload(s, []int32{1})
			assert.ErrorIs(t, s.Sync(t.Context()), r.AwaitFault(r.Device))
		},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				r := cudatest.New(t, cudatest.Config{Memory: 8 << 20})
				s, err := r.Device.NewStream()
				require.NoError(t, err)
				test(t, r, s)
				_ = s.Close() // It returns the fatal error, if there is one.
			})
		})
	}
}
