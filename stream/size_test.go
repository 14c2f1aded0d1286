package stream_test

import (
	"errors"
	"fmt"
	"runtime"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpusink/gpusink/internal/test/expect"
	"github.com/gpusink/gpusink/stream"
)

// labelled is a launch with this label wherever one can go.
func (l lane) labelled(label string, issue func() error, uses ...stream.Use) {
	l.Submit(&stream.Work{Kind: stream.Kernel, Op: label, Name: label, Label: label}, issue, uses...)
}

func eachLabelLength(t *testing.T, test func(t *testing.T, r *rig, label string)) {
	for name, label := range map[string]string{"short labels": "x", "huge labels": expect.Huge} {
		inOneBubble(t, name, func(t *testing.T) { test(t, newRig(t, complete, stream.Config{Name: label}), label) })
	}
}

func TestALongChainOfCopiesGivesOneSmallReport(t *testing.T) {
	for _, when := range []string{"before", "after"} {
		t.Run("failing "+when+" the copies", func(t *testing.T) {
			eachLabelLength(t, func(t *testing.T, r *rig, label string) {
				a, b, x, y := r.lane(label), r.lane(label), r.cell(label), r.cell(label)
				open := a.block(x.Out())
				if when == "before" {
					a.Fail(errBoom)
				}
				for range 250 {
					b.labelled(label, succeeds, x.In(), y.Out())
					x, y = y, x
				}
				if when == "after" {
					a.Fail(errBoom)
				}
				open()
				_, err := b.read(x)
				expect.Bounded(t, err)
				assert.ErrorContains(t, err, "boom")
				assert.LessOrEqual(t, len(as[*stream.SyncError](t, err).Work), 1)
				assert.EqualValues(t, 2, r.Stats().Errors.Recorded, "once for each stream")
			})
		})
	}
}

func TestAnErrorStaysSmallAndItsFieldsKeepEverything(t *testing.T) {
	const n = 40
	// Each gives an error, and the length of the list in it that should hold n.
	cases := map[string]func(r *rig, label string) (int, error){
		"streams that one failure spoils": func(r *rig, label string) (int, error) {
			first, x := r.lane(label), r.cell(label)
			open := first.block(x.Out())
			all := []lane{first}
			for i := 1; i < n; i++ {
				all = append(all, r.lane(fmt.Sprint(i, label)))
				all[i].copy(r.cell(label), x)
			}
			first.Fail(errBoom)
			open()
			err := r.Sync(r.ctx)
			runtime.KeepAlive(all) // A collected stream's failures would be Deferred.
			return len(as[*stream.SyncError](r.t, err).Work), err
		},
		"closed streams": func(r *rig, label string) (int, error) {
			for i := range n {
				s := r.lane(fmt.Sprint(i, label))
				s.labelled(label, panics)
				require.NoError(r.t, s.Close())
			}
			err := r.Shutdown(r.ctx)
			return len(as[*stream.SyncError](r.t, err).Deferred), err
		},
		"suspects": func(r *rig, label string) (int, error) {
			for i := range n {
				r.lane(fmt.Sprint(i, label)).labelled(label, succeeds, r.cell(label).Out())
			}
			r.fault()
			err := r.Sync(r.ctx)
			return len(as[*stream.PoisonedError](r.t, err).Suspects), err
		},
		"sources": func(r *rig, label string) (int, error) {
			s := r.lane(label)
			for range n {
				_, err := s.Watch(stream.Source{Name: label, Poll: succeeds})
				require.NoError(r.t, err)
			}
			s.block()
			err := s.Sync(brief(r.t))
			return len(as[*stream.TimeoutError](r.t, err).Sources), err
		},
		"uses": func(r *rig, label string) (int, error) {
			s, uses := r.lane(label), make([]stream.Use, n)
			for i := range uses {
				uses[i] = r.cell(label).Out()
			}
			s.Write(&stream.Work{Label: label}, 1, func(int64, int64) (stream.Piece, error) { return nil, errBoom }, uses...)
			err := s.sync()
			return len(as[*stream.WorkError](r.t, err).Work.Buffers), err
		},
	}
	for name, provoke := range cases {
		t.Run(name, func(t *testing.T) {
			eachLabelLength(t, func(t *testing.T, r *rig, label string) {
				kept, err := provoke(r, label)
				expect.Bounded(t, err)
				assert.Equal(t, n, kept)
			})
		})
	}
}

func TestAUsersOwnErrorTextIsKeptWhole(t *testing.T) {
	eachLabelLength(t, func(t *testing.T, r *rig, label string) {
		s, x, long := r.lane(label), r.cell(label), strings.Repeat("a long story ", 1000)
		s.labelled(label, func() error { return errors.New(long) }, x.Out())
		_, err := s.read(x)
		assert.True(t, strings.Contains(err.Error(), long))
	})
}
