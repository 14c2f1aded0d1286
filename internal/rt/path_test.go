package rt

import (
	"runtime"
	"testing"

	"github.com/stretchr/testify/assert"
)

type subject struct{ got, want *[]string }

// Look asks at every depth, so that each answer is checked against the runtime's.
func (s subject) Look() {
	for skip := range deepest + 2 {
		var pc [1]uintptr
		got, _ := Caller(skip), runtime.Callers(skip+1, pc[:])
		*s.got, *s.want = append(*s.got, Line(got)), append(*s.want, Line(pc[0]))
	}
}

func inlined(s subject) { s.Look() }

//go:noinline
func through(fn func()) { fn() }

//go:noinline
func dynamic(v interface{ Look() }) { v.Look() }

func generic[T any](s subject, _ T) { inlined(s) }

type embeds struct{ *subject }

func TestRememberedSitesAreTheRuntimes(t *testing.T) {
	s := subject{new([]string), new([]string)}
	for range 3 { // once to remember, then to recall
		inlined(s)
		inlined(s)
		through(s.Look)
		through(s.Look)
		through(func() { through(s.Look) })
		dynamic(&s)
		dynamic(embeds{&s})
		dynamic(embeds{&s})
		generic(s, 1)
		generic(s, "")
		func() {
			defer s.Look()
			defer inlined(s)
		}()
		done := make(chan struct{})
		go func() { s.Look(); close(done) }()
		<-done
	}
	assert.Equal(t, *s.want, *s.got)
}

func BenchmarkCaller(b *testing.B) {
	for b.Loop() {
		if Caller(1) == 0 {
			b.Fatal("no caller")
		}
	}
}
