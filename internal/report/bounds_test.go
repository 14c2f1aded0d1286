package report_test

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/stretchr/testify/assert"

	"github.com/gpusink/gpusink/internal/report"
)

func many(n int, one func(i int) error) error {
	var errs []error
	for i := range n {
		errs = append(errs, one(i))
	}
	return report.Join(errs)
}

func chain(depth int, err error) error {
	for i := range depth {
		err = report.Errorf("copy %d of %q: %w", i, "a\\b", err)
	}
	return err
}

func tree(depth int) error {
	return many(6, func(i int) error {
		if depth == 0 {
			return chain(i, io.EOF)
		}
		return chain(i, tree(depth-1))
	})
}

func recurse(depth int) error {
	if depth == 0 {
		panic("deep")
	}
	return recurse(depth - 1)
}

func TestTextAndLogRecordsAreBounded(t *testing.T) {
	for name, err := range map[string]error{
		"wide":            many(5000, func(i int) error { return report.Errorf("kernel %d failed", i) }),
		"deep":            chain(500, io.EOF),
		"tree":            tree(3),
		"escaped":         many(100, func(i int) error { return report.Errorf("%d %s", i, strings.Repeat(`"`, 5000)) }),
		"wide characters": report.Errorf("a%s", strings.Repeat("世", 5000)),
		"panics":          many(20, func(int) error { return report.Call(func() error { return recurse(500) }) }),
	} {
		assert.LessOrEqual(t, len(err.Error()), 4000, name)
		assert.True(t, utf8.ValidString(err.Error()), name)
		var record bytes.Buffer
		for _, h := range []slog.Handler{slog.NewJSONHandler(&record, nil), slog.NewTextHandler(&record, nil)} {
			record.Reset()
			slog.New(h).Error("sync", "err", err)
			assert.LessOrEqual(t, record.Len(), 16000, "%s in a %T", name, h)
		}
	}
}

func TestAShortenedErrorKeepsItsOperationAndAllOfTheUsersText(t *testing.T) {
	cause := errors.New(strings.Repeat("the user's words ", 1000))
	err := chain(500, cause)
	assert.Regexp(t, `^copy 499 of .*\[\.\.\.\]`, err)
	assert.True(t, strings.HasSuffix(err.Error(), cause.Error()))
	assert.ErrorIs(t, err, cause)
}

func TestWhatIsLeftOutIsCounted(t *testing.T) {
	lines := []string{"first", "b", "c"}
	assert.Equal(t, []string{"first", "and 2 more"}, report.First(lines, 0))
	assert.Equal(t, []string{"first", "b", "c"}, report.First(lines, 100))
	assert.Equal(t, "a, b, c, d and 2 more", report.Names(strings.Fields("a b c d e f"), ", "))
	assert.Equal(t, "a > b", report.Names([]string{"a", "b"}, " > "))
	assert.Regexp(t, `^n=\[omitted=84 0=0 .* 15=0\]$`, report.List("n", make([]int, 100)))
	assert.Equal(t, "[msg=EOF n=1 truncated=true]",
		report.Log(io.EOF, slog.String("huge", strings.Repeat("x", 1<<20)), slog.Int("n", 1)).String())
}

func TestADeepPanicStillLogsItsStack(t *testing.T) {
	err := report.Call(func() error { return recurse(500) })
	assert.Contains(t, slog.AnyValue(err).Resolve().String(), "bounds_test.go")
}

func TestNamesStayText(t *testing.T) {
	for words, want := range map[string]string{"plain 世": "plain 世", "a\nb": `"a\nb"`, "\x1b[2J": `"\x1b[2J"`, "\xff": `"\xff"`} {
		assert.Equal(t, want, report.Plain(words))
		assert.Equal(t, want, report.Short(words))
	}
	assert.Regexp(t, `^a世{20,30}\[\.\.\.\]世{5,15}z$`, report.Short(fmt.Sprint("a", strings.Repeat("世", 1000), "z")))
}
