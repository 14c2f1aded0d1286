package nvrtc

import (
	"context"
	"errors"
	"log/slog"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpusink/gpusink/internal/test/expect"
)

func TestCompileError(t *testing.T) {
	realLibrary(t)
	p := Program{Name: "bad.cu", Source: "__global__ void k() {\n  undeclared = 1;\n}\n", Options: []string{"-DTILE=8"}}
	err := mustFail[*CompileError](t, ampere, p, "nvrtc-compile-error")
	assert.Equal(t, "bad.cu", err.Name)
	assert.Subset(t, err.Options, []string{"--gpu-architecture=sm_80", "-DTILE=8"})
	assert.Contains(t, err.Log, `bad.cu(2): error: identifier "undeclared" is undefined`)
	assert.ErrorContains(t, err, "bad.cu(2)")
	assert.ErrorContains(t, err, "-DTILE=8")
	assert.Equal(t, err.Log, logged(t, err)["log"])
}

func TestLongLogIsCutOnlyInTheMessage(t *testing.T) {
	realLibrary(t)
	p := Program{Source: "__global__ void k() {\n" + strings.Repeat("  1 = 2;\n", 50) + "}\n"}
	err := mustFail[*CompileError](t, ampere, p, "nvrtc-compile-error")
	assert.Contains(t, err.Log, "program.cu(51)")
	assert.NotContains(t, err.Error(), "program.cu(51)")
	assert.ErrorContains(t, err, "more lines")
}

func TestBadOptions(t *testing.T) {
	realLibrary(t)
	for option, want := range map[string]string{
		"--no-such-option": "unrecognized option --no-such-option",
		"-rdc=true":        "must be linked",
		"-dlto":            "must be linked",
	} {
		err := mustFail[*CompileError](t, ampere, Program{Source: saxpy, Options: []string{option}}, "nvrtc-compile-error")
		assert.Contains(t, err.Log, want)
	}
}

func TestBadInputNeedsNoLibrary(t *testing.T) {
	t.Setenv(libraryVariable, t.TempDir())
	for want, p := range map[string]Program{
		"the source is empty":                   {Source: "\uFEFF \r\n"},
		"the source has a NUL byte on line 5":   {Source: saxpy + "\x00" + saxpy},
		"the source is in UTF-16":               {Source: "\xff\xfei\x00n\x00t\x00"},
		`header "a.h" has a NUL byte on line 1`: {Source: saxpy, Headers: map[string]string{"a.h": "a\x00b"}},
		"a header's name is empty":              {Source: saxpy, Headers: map[string]string{"": "a"}},
		`name, "a\x00b", has a NUL`:             {Source: saxpy, Name: "a\x00b"},
		`an option, "-DA\x00", has a NUL`:       {Source: saxpy, Options: []string{"-DA\x00"}},
		"an include directory is empty":         {Source: saxpy, IncludeDirs: []string{""}},
		`-arch has the value "90"`:              {Source: saxpy, Options: []string{"-arch=90"}},
		`-arch has the value ""`:                {Source: saxpy, Options: []string{"-arch"}},
	} {
		assert.ErrorContains(t, mustFail[*CompileError](t, ampere, p, "nvrtc-compile-error"), want)
	}
}

func TestMissingInclude(t *testing.T) {
	realLibrary(t)
	for header, remedy := range map[string]string{
		"mine.h":          "Program.Headers",
		"stdio.h":         "no host headers",
		"cuda/not_yet.h":  "comes with the CUDA toolkit",
		"my_cuda_fp16.hh": "Program.Headers",
	} {
		err := mustFail[*IncludeError](t, ampere, Program{Source: "#include <" + header + ">\n"}, "include-not-found")
		assert.Equal(t, header, err.Header)
		assert.ErrorContains(t, err, remedy)
		assert.NotContains(t, err.Error(), "float16")
		assert.ErrorAs(t, err, new(*CompileError))
		assert.Equal(t, header, logged(t, err)["header"])
	}

	p := Program{Source: saxpy, Options: []string{"--pre-include=first.h"}}
	assert.Equal(t, "first.h", mustFail[*IncludeError](t, ampere, p, "include-not-found").Header)
}

func TestMistakeNearFloat16IsAPlainCompileError(t *testing.T) {
	realLibrary(t)
	p := Program{Source: `oops; // catastrophic error: cannot open source file "cuda_fp16.h"`}
	_, err := Compile(t.Context(), ampere, p)
	assert.ErrorAs(t, err, new(*CompileError))
	assert.False(t, errors.As(err, new(*Float16Error)), "%v", err)
}

func TestTargetError(t *testing.T) {
	lib := realLibrary(t)
	const anchor = "nvrtc-cannot-target-this-device"

	older := version{lib.release.major - 1, 4}
	err := mustFail[*TargetError](t, device{ampere.capability, older}, Program{Source: saxpy}, anchor)
	assert.Equal(t, lib.path, err.Library)
	assert.ErrorContains(t, err, "driver is for CUDA "+older.String())
	assert.ErrorContains(t, err, "NVRTC is "+lib.release.String())
	assert.Equal(t, "8.0", logged(t, err)["compute_capability"])

	err = mustFail[*TargetError](t, device{version{3, 0}, ampere.driver}, Program{Source: saxpy}, anchor)
	assert.ErrorContains(t, err, "use an older NVRTC")

	err = mustFail[*TargetError](t, ampere, Program{Source: saxpy, Options: []string{"-arch=sm_86"}}, anchor)
	assert.ErrorContains(t, err, "sm_86, which the device cannot run")
}

func TestNilTarget(t *testing.T) {
	assert.ErrorContains(t, mustFail[*TargetError](t, nil, Program{Source: saxpy}, "nvrtc-cannot-target-this-device"), "nil")
}

func TestAUsersWordsAreQuotedAndBounded(t *testing.T) {
	for _, word := range []string{"a\nforged line\x1b", strings.Repeat("\x01\nforged", 10_000)} {
		t.Setenv(libraryVariable, filepath.Join(t.TempDir(), word))
		ended, cancel := context.WithCancel(t.Context())
		cancel()
		failure := func(ctx context.Context, target Target, p Program, expressions ...string) error {
			p.Name, p.Source = word, saxpy
			_, _, err := Instantiate(ctx, target, p, expressions...)
			require.Error(t, err)
			return err
		}
		for _, err := range []error{
			failure(t.Context(), ampere, Program{}),
			failure(t.Context(), nil, Program{}),
			failure(ended, ampere, Program{}),
			failure(t.Context(), ampere, Program{}, word),
			failure(t.Context(), ampere, Program{Headers: map[string]string{word: "a\x00b"}}),
			failure(t.Context(), ampere, Program{IncludeDirs: []string{word + "\x00"}}),
			failure(t.Context(), ampere, Program{Options: slices.Repeat([]string{"-arch=" + word}, 100)}),
		} {
			assert.NotContains(t, err.Error(), "\nforged")
			expect.Bounded(t, err)
		}
	}
}

func TestNilAndZeroValuesAnswer(t *testing.T) {
	for _, err := range []interface {
		error
		slog.LogValuer
	}{
		(*CompileError)(nil), (*IncludeError)(nil), (*Float16Error)(nil), (*LibraryError)(nil), (*TargetError)(nil),
		&CompileError{}, &IncludeError{}, &Float16Error{}, &LibraryError{}, &TargetError{},
	} {
		assert.Contains(t, err.Error(), "nvrtc: ")
		assert.NotEmpty(t, err.LogValue().Group())
		assert.NotErrorIs(t, err, context.Canceled)
	}

	var none context.Context
	_, err := Compile(none, ampere, Program{Source: saxpy})
	assert.ErrorContains(t, err, "the context is nil")
	assert.ErrorContains(t, mustFail[*TargetError](t, (*device)(nil), Program{Source: saxpy}, "nvrtc-cannot-target-this-device"), "panic")
}
