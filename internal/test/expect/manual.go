package expect

import (
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"testing"
)

// Root gives the checkout that the test was built from. It reports false where
// there is none, as on a GPU host, and fails instead in CI.
func Root(t testing.TB) (string, bool) {
	t.Helper()
	_, file, _, _ := runtime.Caller(0)
	root := filepath.Join(filepath.Dir(file), "..", "..", "..")
	_, err := os.Stat(filepath.Join(root, "go.mod"))
	if err != nil && os.Getenv("CI") != "" {
		t.Fatalf("find the checkout: %v", err)
	}
	return root, err == nil
}

var (
	pointer  = regexp.MustCompile(`see gpusink/docs/troubleshooting\.md#([a-z0-9-]+)`)
	heading  = regexp.MustCompile(`(?m)^#+ (.+)$`)
	notInURL = regexp.MustCompile(`[^a-z0-9 _-]`)
)

// Anchors gives the anchors of a Markdown page's headings.
func Anchors(page []byte) (anchors []string) {
	for _, m := range heading.FindAllSubmatch(page, -1) {
		anchors = append(anchors, strings.ReplaceAll(notInURL.ReplaceAllString(strings.ToLower(string(m[1])), ""), " ", "-"))
	}
	return anchors
}

// Explains fails the test unless err points to a heading that exists.
func Explains(t testing.TB, err error) {
	t.Helper()
	if err == nil {
		t.Error("no error to look up")
		return
	}
	m := pointer.FindStringSubmatch(err.Error())
	if m == nil {
		t.Errorf("no pointer to the troubleshooting page in: %v", err)
		return
	}
	root, found := Root(t)
	if !found {
		t.Logf("heading %q not checked: the checkout is not here", m[1])
		return
	}
	page, readErr := os.ReadFile(filepath.Join(root, "docs", "troubleshooting.md"))
	if readErr != nil {
		t.Fatal(readErr)
	}
	if !slices.Contains(Anchors(page), m[1]) {
		t.Errorf("docs/troubleshooting.md has no heading %q, for: %v", m[1], err)
	}
}
