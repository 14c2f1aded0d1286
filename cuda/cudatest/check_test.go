package cudatest_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpusink/gpusink/cuda"
	"github.com/gpusink/gpusink/cuda/cudatest"
)

func TestATwinCanFailACheck(t *testing.T) {
	unguarded(t)
	r, s, k := declared(t, func(l *cudatest.Launch) {
		id := cudatest.Arg[int32](l, 1)
		l.CheckFatal(0, id >= 0, "token %d is negative", id)
		assert.Equal(t, id < 10, l.Check(0, id < 10, "token %d is over %.1f", id, float32(9)))
	}, 32, 4)
	s.Launch(k, one, cuda.Check(), cuda.Value(int32(3)))
	require.NoError(t, s.Sync(t.Context()))

	s.Launch(k, one, cuda.Check(), cuda.Value(int32(12)))
	assert.ErrorContains(t, s.Sync(t.Context()), "check failed at check_test.go:19, block 0, thread 0: token 12 is over 9.0")

	s.Launch(k, one, cuda.Check(), cuda.Value(int32(-1)))
	assert.ErrorContains(t, r.AwaitFault(r.Device), "check failed at check_test.go:18, block 0, thread 0: token -1 is negative")
}

func TestATwinsCheckTakesOnlyNumbers(t *testing.T) {
	assert.Contains(t, strings.Join(failures(t, func(t testing.TB) {
		r, s, k := declared(t, func(l *cudatest.Launch) { l.Check(0, false, "%s", "text") }, 32)
		s.Launch(k, one, cuda.Check())
		assert.Error(t, r.AwaitFault(r.Device))
	}), "\n"), "integers or floats")
}

func TestATwinWhoseCheckIsFourWordsCanFailIt(t *testing.T) {
	_, s, k := declared(t, func(l *cudatest.Launch) { l.Check(0, false, "token %d", cudatest.Arg[int32](l, 4)) }, 8, 8, 8, 8, 4)
	s.Launch(k, one, cuda.Check(), cuda.Value(int32(3)))
	assert.ErrorContains(t, s.Sync(t.Context()), "thread 0: token 3")
}
