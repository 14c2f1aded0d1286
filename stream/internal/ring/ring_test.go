package ring

import (
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestARingAgreesWithASlice(t *testing.T) {
	var r Ring[int]
	var want []int
	dice := rand.New(rand.NewPCG(1, 2))
	for i := range 5000 {
		if len(want) > 0 && dice.IntN(100) < 35+30*(i/500%2) { // It fills and empties in turn.
			require.Equal(t, want[0], r.Take())
			want = want[1:]
		} else {
			*r.Push(), want = i, append(want, i)
		}
		require.Equal(t, len(want), r.Len())
		if n := len(want); n > 0 {
			require.Equal(t, want[n/2], *r.At(n / 2))
		}
	}
}

func TestTakeKeepsNothingAlive(t *testing.T) {
	var r Ring[*int]
	*r.Push() = new(int)
	r.Take()
	assert.Nil(t, *r.Push())
}
