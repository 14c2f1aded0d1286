package stream

import (
	"cmp"
	"encoding/json"
	"errors"
	"log/slog"
	"slices"
	"strings"

	"github.com/gpusink/gpusink/internal/report"
)

// storedVersion changes only if an older reader would get something wrong. A new field does not change it.
const storedVersion = 1

// storedFault is a PoisonedError as JSON. Other processes and later releases read it, so it
// has types of its own, which a change to the public ones leaves alone.
type storedFault struct {
	Version  int           `json:"version"`
	Text     string        `json:"text"`
	Device   string        `json:"device"`
	Cause    *storedError  `json:"cause"`
	Likely   bool          `json:"likely"`
	Exact    bool          `json:"exact"`
	Evidence *storedError  `json:"evidence,omitempty"`
	Suspects storedEntries `json:"suspects,omitempty"`
}

// storedEntries holds pointers, since a growing list of whole entries would be copied many times as it is read.
type storedEntries []*storedEntry

type storedEntry struct {
	Op        string        `json:"op"`
	Name      string        `json:"name,omitempty"`
	Label     string        `json:"label,omitempty"`
	Stream    string        `json:"stream,omitempty"`
	Launch    uint64        `json:"launch,omitempty"`
	Blocks    [3]uint32     `json:"blocks,omitzero"`
	Threads   [3]uint32     `json:"threads,omitzero"`
	Buffers   []string      `json:"buffers,omitempty"`
	Site      string        `json:"site,omitempty"`
	Pieces    storedEntries `json:"pieces,omitempty"`
	Arguments []string      `json:"arguments,omitempty"`
	Evidence  *storedError  `json:"evidence,omitempty"`
}

// storedError is what is left of an error of any type.
type storedError struct {
	Text string `json:"text"`
	Code string `json:"code,omitempty"`
}

type coded interface{ ErrorCode() string }

func storeError(err error) *storedError {
	if err == nil {
		return nil
	}
	stored := &storedError{Text: report.Text(err)}
	_ = report.Call(func() error { // One that panics has no code.
		if c := coded(nil); errors.As(err, &c) {
			stored.Code = c.ErrorCode()
		}
		return nil
	})
	return stored
}

func (e *storedError) orNil() error {
	if e == nil {
		return nil
	}
	return e
}

func (e *storedError) Error() string        { return report.Fit(e, printable(e.Text)) }
func (e *storedError) ErrorCode() string    { return e.Code }
func (e *storedError) LogValue() slog.Value { return report.Log(e, slog.String("code", e.Code)) }

func (e *storedError) Is(target error) bool {
	c, ok := target.(coded)
	return ok && e.Code != "" && c.ErrorCode() == e.Code
}

// printable keeps text from a file from steering a terminal. Its later lines are indented, so
// none can pass for a record of its own in a log.
func printable(text string) string {
	lines := strings.Split(text, "\n")
	for i, line := range lines {
		if lines[i] = report.Plain(line); i > 0 && !strings.HasPrefix(lines[i], " ") {
			lines[i] = "  " + lines[i]
		}
	}
	return strings.Join(lines, "\n")
}

func storeEntries(entries []Entry) (stored storedEntries) {
	for _, e := range entries {
		stored = append(stored, &storedEntry{
			Op: e.Op, Name: e.Name, Label: e.Label, Stream: e.Stream, Launch: e.Launch, Blocks: e.Blocks, Threads: e.Threads,
			Buffers: e.Buffers, Site: e.Site, Pieces: storeEntries(e.Pieces), Arguments: e.Arguments, Evidence: storeError(e.Evidence),
		})
	}
	return stored
}

func (stored storedEntries) load() ([]Entry, error) {
	entries := slices.Grow([]Entry(nil), len(stored))
	for _, e := range stored {
		if e == nil {
			return nil, misuse("a suspect or a piece is not an object")
		}
		pieces, err := e.Pieces.load()
		if err != nil {
			return nil, err
		}
		entries = append(entries, Entry{
			Op: e.Op, Name: e.Name, Label: e.Label, Stream: e.Stream, Launch: e.Launch, Blocks: e.Blocks, Threads: e.Threads,
			Buffers: e.Buffers, Site: e.Site, Pieces: pieces, Arguments: e.Arguments, Evidence: e.Evidence.orNil(),
		})
	}
	return entries, nil
}

// MarshalJSON writes the error, with a version, so that another process can act on its suspects.
func (e *PoisonedError) MarshalJSON() ([]byte, error) {
	e = report.OrZero(e)
	data, err := json.Marshal(storedFault{
		Version: storedVersion, Text: e.Error(), Device: e.Device, Cause: cmp.Or(storeError(e.Err), new(storedError)),
		Likely: e.Likely && len(e.Suspects) > 0, Exact: e.Exact && len(e.Suspects) == 1,
		Evidence: storeError(e.Evidence), Suspects: storeEntries(e.Suspects),
	})
	if err == nil && !json.Valid(data) {
		return nil, misuse("write a poisoned error: its pieces are nested too deeply to be read back")
	}
	return data, err
}

// UnmarshalJSON reads what MarshalJSON wrote, in memory proportional to its size. The cause and the
// evidence keep their text and lose their types. If one had a method ErrorCode() string, [errors.Is]
// still matches it against any error with the same code. If the input is bad, e is unchanged.
func (e *PoisonedError) UnmarshalJSON(data []byte) error {
	if e == nil {
		return misuse("read a poisoned error: the pointer is nil")
	}
	loaded, err := loadFault(data)
	if err != nil {
		return report.Errorf("read a poisoned error: %w", err)
	}
	*e = *loaded
	return nil
}

func loadFault(data []byte) (*PoisonedError, error) {
	var f storedFault
	// A field of the wrong type does not stop the parser, so a newer version is still seen.
	switch err := json.Unmarshal(data, &f); {
	case f.Version > storedVersion:
		return nil, misuse("it has version %d, and this gpusink reads up to %d", f.Version, storedVersion)
	case err != nil:
		return nil, err
	case f.Version < 1:
		return nil, misuse("it has no version, so it is some other JSON")
	case f.Cause == nil || f.Text == "":
		return nil, misuse("it lacks its cause or its text")
	}
	suspects, err := f.Suspects.load()
	if err != nil {
		return nil, err
	}
	if f.Likely && len(suspects) == 0 || f.Exact && len(suspects) != 1 {
		return nil, misuse("it claims to know the guilty work, but has %s", report.Count(len(suspects), "suspect"))
	}
	return &PoisonedError{
		Device: f.Device, Err: f.Cause, Suspects: suspects, Likely: f.Likely, Exact: f.Exact,
		Evidence: f.Evidence.orNil(), stored: printable(f.Text),
	}, nil
}
