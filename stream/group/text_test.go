package group_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpusink/gpusink/cuda"
	"github.com/gpusink/gpusink/internal/test/expect"
	"github.com/gpusink/gpusink/internal/testgpu"
	"github.com/gpusink/gpusink/stream"
	"github.com/gpusink/gpusink/stream/group"
)

// failures make a group fail, with the label on the work, the source or the stream that is named.
var failures = map[string]func(r *rig, label string) error{
	"every rank's work is refused": func(r *rig, label string) error {
		return r.step(0, func(rank int) error {
			r.ranks[rank].s.With(cuda.Label(label)).Refuse(label, errCause)
			return r.ranks[rank].s.Sync(r.ctx)
		})
	},
	"every rank's source fails": func(r *rig, label string) error {
		for _, k := range r.ranks {
			must(k.s.Watch(stream.Source{Name: label, Poll: func() error { return errCause }}))(r.T)
		}
		return r.g.Sync(r.ctx)
	},
	"a shared device faults": func(r *rig, label string) error {
		all := make(chan struct{})
		require.NoError(r, r.step(0, func(rank int) error {
			k := r.ranks[rank]
			r.launchOn(k.s.With(cuda.Label(label)), rank, func(c *testgpu.Call) { block(all)(c); c.Fail(700) })
			return nil
		}))
		close(all)
		return r.g.Sync(r.ctx)
	},
}

func TestAGroupsErrorQuotesItsLabels(t *testing.T) {
	for name, fail := range failures {
		t.Run(name, func(t *testing.T) { expect.Quoted(t, fail(newRig(t, []int{0, 0}), expect.Forged)) })
	}
}

func TestAGroupsErrorIsSmallWithManyRanks(t *testing.T) {
	const ranks = 40 // This is more than an error's text lists.
	for name, fail := range failures {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, make([]int, ranks))
			expect.Bounded(t, fail(r, expect.Huge))
			expect.Bounded(t, r.step(1, func(int) error { return nil }))
			if err := r.g.Reset(r.ctx); err != nil {
				expect.Bounded(t, err)
			}
		})
	}
	t.Run("every rank times out", func(t *testing.T) {
		r := newRig(t, make([]int, ranks))
		require.NoError(t, r.step(0, func(rank int) error { r.stall(rank); return nil }))
		err := r.g.Sync(r.soon())
		expect.Bounded(t, err)
		assert.Len(t, as[*group.TimeoutError](t, err).Busy, ranks)
		r.recovers() // It checks that Reset has nothing to add, since there was one cause.
	})
}
