package nccl

import (
	"context"
	"log/slog"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/gpusink/gpusink/cuda"
	"github.com/gpusink/gpusink/internal/test/expect"
)

func TestNCCLsOwnTimeoutIsATimeout(t *testing.T) {
	r, c, _, out := connected(t)
	c.Run(r.s, "gather", func(uintptr, cuda.Native) int { return 8 }, out.Out())
	err := as[*Error](t, r.s.Sync(r.ctx))
	assert.ErrorIs(t, err, context.DeadlineExceeded)
	assert.ErrorContains(t, err, `"gather" as rank 0 of 2: it timed out (ncclTimeout, 8)`)
	assert.ErrorContains(t, err, "#group-timeout")
}

func TestAUsersWordsAreQuotedAndBounded(t *testing.T) {
	for _, word := range []string{"a\nforged line\x1b", strings.Repeat("\x01\nforged", 10_000)} {
		t.Run(strconv.Itoa(len(word)), func(t *testing.T) {
			r, c, _, _ := connected(t)
			c.Run(r.s, word, func(uintptr, cuda.Native) int { return 4 })
			failure := as[*Error](t, r.s.Sync(r.ctx))
			assert.Contains(t, failure.Op, strconv.Quote(word))
			t.Setenv(libraryVariable, filepath.Join(t.TempDir(), word))
			_, missing := NewID()

			for _, err := range []error{failure, as[*LibraryError](t, missing)} {
				assert.NotContains(t, err.Error(), "\nforged")
				assert.Contains(t, err.Error(), "\n  see gpusink/docs/")
				expect.Bounded(t, err)
			}
		})
	}
}

func TestNilAndZeroValuesAnswer(t *testing.T) {
	for _, err := range []interface {
		error
		slog.LogValuer
	}{(*Error)(nil), &Error{}, &Error{Err: (*Error)(nil)}, (*LibraryError)(nil), &LibraryError{}, &LibraryError{Tried: []string{"a"}}} {
		assert.Contains(t, err.Error(), "nccl: ")
		assert.NotEmpty(t, err.LogValue().Group())
		assert.NotErrorIs(t, err, context.DeadlineExceeded)
	}

	r := onSimulated(t)
	for _, c := range []*Comm{nil, {}} {
		assert.Equal(t, []int{-1, 0}, []int{c.Rank(), c.Size()})
		assert.ErrorIs(t, c.Err(), errNilComm)
		assert.ErrorIs(t, c.Close(), errNilComm)
		AllReduce[float32](c, nil, nil, nil, Sum)
		Broadcast[float32](c, &cuda.Stream{}, &cuda.Buffer[float32]{}, 0)
		c.Run(r.s, "gather", nil)
		assert.ErrorIs(t, r.s.Sync(r.ctx), errNilComm)
	}
	_, err := Join(r.ctx, &cuda.Device{}, must(NewID())(r), 0, 1, nil)
	_ = as[*cuda.MisuseError](t, err)
}
