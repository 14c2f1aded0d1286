package nvrtc

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/gpusink/gpusink/internal/cu/check"
)

// Program is one CUDA C source file, with what it needs to compile.
type Program struct {
	// Name is the file's name in messages and line information. The default is
	// "program.cu".
	Name string
	// Source is the text, in UTF-8. Declare kernels extern "C" to keep their
	// names, or see [Instantiate].
	Source string
	// Options are NVRTC's, one to an element: "-DTILE=32", "--use_fast_math".
	// An -arch option, such as "-arch=sm_90a", replaces the architecture that
	// Compile would choose, if the target can load it.
	Options []string
	// Headers holds the text of files to #include, by name. gpusink.cuh needs no entry.
	Headers map[string]string
	// IncludeDirs are searched for other headers. The CUDA toolkit's own, if
	// they are beside the library or under CUDA_HOME, are searched after them.
	IncludeDirs []string
}

// NVRTC reads on past a lone CR, so a comment would swallow the code after it.
var lineEnds = strings.NewReplacer("\r\n", "\n", "\r", "\n")

// tidy undoes what editors do to text.
func tidy(text string) string { return lineEnds.Replace(strings.TrimPrefix(text, "\uFEFF")) }

// clone returns a tidy copy of p, with a name.
func (p Program) clone() Program {
	headers := make(map[string]string, len(p.Headers))
	for name, text := range p.Headers {
		headers[name] = tidy(text)
	}
	if _, given := headers[check.HeaderName]; !given {
		headers[check.HeaderName] = check.Header
	}
	return Program{
		Name:        cmp.Or(p.Name, "program.cu"),
		Source:      tidy(p.Source),
		Options:     slices.Clone(p.Options),
		Headers:     headers,
		IncludeDirs: slices.Clone(p.IncludeDirs),
	}
}

func (p Program) headerNames() []string { return slices.Sorted(maps.Keys(p.Headers)) }

// check refuses what NVRTC would misread. Above all, it takes a NUL for the end.
func (p Program) check() error {
	if strings.Trim(p.Source, " \t\r\n\x00") == "" {
		return errors.New("the source is empty")
	}
	if err := checkText("the source", p.Source); err != nil {
		return err
	}
	names := p.headerNames()
	for _, name := range names {
		if err := checkText("header "+quoted(name), p.Headers[name]); err != nil {
			return err
		}
	}
	return cmp.Or(
		checkWords("the program's name", []string{p.Name}),
		checkWords("a header's name", names),
		checkWords("an option", p.Options),
		checkWords("an include directory", p.IncludeDirs),
	)
}

func checkText(what, text string) error {
	if strings.HasPrefix(text, "\xff\xfe") || strings.HasPrefix(text, "\xfe\xff") {
		return fmt.Errorf("%s is in UTF-16: save it as UTF-8", what)
	}
	if before, _, found := strings.Cut(strings.TrimRight(text, "\x00"), "\x00"); found {
		return fmt.Errorf("%s has a NUL byte on line %d: it must be text, in UTF-8", what, 1+strings.Count(before, "\n"))
	}
	return nil
}

// checkExpressions refuses a line's end, since NVRTC puts each expression in a #pragma.
func checkExpressions(expressions []string) error {
	for _, e := range expressions {
		if strings.TrimSpace(e) == "" {
			return errors.New("a name expression is empty")
		}
		if strings.ContainsAny(e, "\r\n") {
			return fmt.Errorf("a name expression, %s, has more than one line", quoted(e))
		}
	}
	return checkWords("a name expression", expressions)
}

func checkWords(what string, words []string) error {
	for _, word := range words {
		if word == "" {
			return fmt.Errorf("%s is empty", what)
		}
		if strings.ContainsRune(word, 0) {
			return fmt.Errorf("%s, %s, has a NUL byte", what, quoted(word))
		}
	}
	return nil
}
