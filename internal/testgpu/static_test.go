package testgpu

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestTheStaticAreaReusesWhatIsGivenBack(t *testing.T) {
	if staticSize == 0 {
		t.Skip("there is a static area only under the race detector")
	}
	var a area
	first, second := a.take(100), a.take(len(staticBytes)-100)
	assert.Equal(t, addressOf(first)+100, addressOf(second))
	assert.Nil(t, a.take(1))
	a.give(first)
	assert.Nil(t, a.take(101))
	assert.Equal(t, addressOf(first), addressOf(a.take(100)))
}
