package dumps

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"
)

// A Watch looks for the dumps that a user's own settings ask for.
type Watch struct {
	// A relative name is looked for both where the process was and where it is now.
	patterns []string
	hold     hold

	mu   sync.Mutex
	seen map[string]version
}

type version struct {
	size    int64
	changed time.Time
}

// NewWatch takes the driver's template for the dump's name, which is empty for its default.
// It fails if a dump there could not be noticed.
func NewWatch(template string) (*Watch, error) {
	if strings.HasPrefix(template, "|") {
		return nil, fmt.Errorf("they go to the command %q", template[1:])
	}
	if template == "" {
		template = "core_%t_%h_%p.nvcudmp"
	}
	path, err := filepath.Abs(template)
	if err != nil {
		return nil, err
	}
	if info, err := os.Stat(path); err == nil && info.Mode()&os.ModeDevice != 0 {
		return nil, fmt.Errorf("they go to the device %q", path)
	}
	glob := strings.NewReplacer("%t", "*", "%h", "*", "%p", fmt.Sprint(os.Getpid()), "*", "[*]", "?", "[?]", "[", "[[]")
	w := &Watch{patterns: []string{glob.Replace(path)}}
	if !filepath.IsAbs(template) {
		w.patterns = append(w.patterns, glob.Replace(template))
	}
	if _, err := filepath.Glob(w.patterns[0]); err != nil {
		return nil, fmt.Errorf("look for %q: %w", path, err)
	}
	w.seen = w.look()
	return w, nil
}

func (w *Watch) look() map[string]version {
	found := map[string]version{}
	for _, pattern := range w.patterns {
		paths, _ := filepath.Glob(pattern) // NewWatch has tried it.
		for _, path := range paths {
			if info, err := os.Stat(path); err == nil {
				found[path] = version{info.Size(), info.ModTime()}
			}
		}
	}
	return found
}

// Holding reports whether a dump has been written lately. Another process may have written it, so
// that only delays this one: the driver says soon enough whether the fault was here.
func (w *Watch) Holding() bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	if now := w.look(); !maps.Equal(now, w.seen) {
		w.seen = now
		w.hold.begin()
		w.hold.endLater()
	}
	return w.hold.active()
}
