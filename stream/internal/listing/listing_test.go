package listing

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
)

func launches(stream string, names ...string) (items []Item) {
	for i, name := range names {
		items = append(items, Item{Place: Place{Op: "kernel", Name: name}, Text: fmt.Sprint(name, i+1), Stream: stream, Launch: uint64(i + 1)})
	}
	return items
}

func TestALoopTakesOneLine(t *testing.T) {
	assert.Equal(t, []string{"  a1 (and the next 2 from there)", "  b4"}, Lines(launches("s", "a", "a", "a", "b"), 2))
}

func TestTooMuchWorkIsFoldedByItsPlace(t *testing.T) {
	items := append(launches("s", "a", "b", "a", "c"), launches("t", "a")...)
	assert.Equal(t, []string{"  a1 (and 2 more from there, on 2 streams in all)", "  and 2 more"}, Lines(items, 2))
}

func TestGraphsShareHalfOfTheLines(t *testing.T) {
	items := launches("s", "g", "h")
	items[0].Pieces, items[1].Pieces = launches("", "a", "b"), launches("", "c")
	assert.Equal(t, []string{"  g1", "  h2", `  inside kernel "g": and 2 more`, `  inside kernel "h": c1`}, WithPieces(items, 4))
}
