package stored_test

import (
	"errors"
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/gpusink/gpusink/stream/internal/stored"
)

type coded string

func (e coded) Error() string { return "failed" }

func (e coded) ErrorCode() string {
	if e == "" {
		panic("no code")
	}
	return string(e)
}

func TestAnErrorKeepsItsTextAndMatchesByItsCode(t *testing.T) {
	kept := stored.Keep(fmt.Errorf("launch: %w", coded("700")))
	assert.Equal(t, &stored.Error{Text: "launch: failed", Code: "700"}, kept)
	assert.ErrorIs(t, kept, coded("700"))
	assert.NotErrorIs(t, kept, coded("710"))

	assert.Equal(t, &stored.Error{Text: "failed"}, stored.Keep(coded("")))
	assert.NotErrorIs(t, stored.Keep(errors.New("a")), stored.Keep(errors.New("a")), "neither has a code")
	assert.NoError(t, stored.Keep(nil).OrNil())
}

func TestTextFromAFileCanForgeNothing(t *testing.T) {
	assert.EqualError(t, &stored.Error{Text: "\x1b[2J\nINFO fine\n  indented"}, `"\x1b[2J"`+"\n  INFO fine\n  indented")
}
