package cuda_test

import (
	"math"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpusink/gpusink/cuda"
	"github.com/gpusink/gpusink/internal/cu/driver"
)

func TestAStreamHasThePriorityThatItWasGiven(t *testing.T) {
	everywhere(t, func(r *rig) {
		priority := func(options ...cuda.StreamOption) (got int32) {
			s := r.stream(options...)
			s.Run("ask", func(n cuda.Native) error {
				var result driver.Result
				got, result = r.base.StreamGetPriority(driver.Stream(n.Stream))
				assert.Equal(r, driver.Success, result)
				return nil
			})
			require.Equal(r, ramp(2), download(r, s, cuda.Upload(s, ramp(2))))
			return got
		}
		assert.Equal(r, []int32{0, -1, 0}, []int32{priority(), priority(cuda.Priority(-1)), priority(cuda.Priority(math.MaxInt))})
		assert.Equal(r, priority(cuda.Priority(-100)), priority(cuda.Priority(math.MinInt)))

		_, err := r.dev.BorrowStream(0, nil, cuda.Priority(-1))
		assert.ErrorContains(r, err, "a borrowed stream has the priority that its owner gave it")
	})
}
