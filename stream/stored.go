package stream

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"log/slog"
	"slices"
	"strings"

	"github.com/gpusink/gpusink/internal/report"
)

const (
	// storedVersion changes only if an older reader would get something wrong. A new field does not change it.
	storedVersion = 1
	// leastEntry is the size of the shortest entry that is written. To refuse shorter ones bounds
	// the memory that a byte of input can take.
	leastEntry = int64(len(`{"op":""}`))
)

// storedFault is a PoisonedError as JSON. Other processes and later releases read it, so it
// has types of its own, which a change to the public ones leaves alone.
type storedFault[Entries []storedEntry | json.RawMessage] struct {
	Version  int          `json:"version"`
	Text     string       `json:"text"`
	Device   string       `json:"device"`
	Cause    *storedError `json:"cause"`
	Likely   bool         `json:"likely"`
	Exact    bool         `json:"exact"`
	Evidence *storedError `json:"evidence,omitempty"`
	Suspects Entries      `json:"suspects,omitempty"`
}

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
	Pieces    []storedEntry `json:"pieces,omitempty"`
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

func storeEntries(entries []Entry) (stored []storedEntry) {
	for _, e := range entries {
		stored = append(stored, storedEntry{
			Op: e.Op, Name: e.Name, Label: e.Label, Stream: e.Stream, Launch: e.Launch, Blocks: e.Blocks, Threads: e.Threads,
			Buffers: e.Buffers, Site: e.Site, Pieces: storeEntries(e.Pieces), Arguments: e.Arguments, Evidence: storeError(e.Evidence),
		})
	}
	return stored
}

// loadEntries reads a list in one pass and stops at its first mistake, where json.Unmarshal
// would go on to make room for every element.
func loadEntries(d *json.Decoder) ([]Entry, error) {
	if start, err := d.Token(); err != nil || start == nil {
		return nil, err
	} else if start != json.Delim('[') {
		return nil, misuse("its suspects or their pieces are not a list")
	}
	var loaded []*Entry // A growing list of whole entries would be copied many times.
	for d.More() {
		e, err := loadEntry(d)
		if err != nil {
			return nil, err
		}
		loaded = append(loaded, e)
	}
	entries := slices.Grow([]Entry(nil), len(loaded))
	for _, e := range loaded {
		entries = append(entries, *e)
	}
	_, err := d.Token()
	return entries, err
}

func loadEntry(d *json.Decoder) (*Entry, error) {
	if start, err := d.Token(); err != nil || start != json.Delim('{') {
		return nil, cmp.Or(err, misuse("a suspect or a piece is not an object"))
	}
	e, from := new(Entry), d.InputOffset()-1
	for d.More() {
		key, err := d.Token()
		if err != nil {
			return nil, err
		}
		name, _ := key.(string)
		if err := loadField(d, e, name); err != nil {
			return nil, err
		}
	}
	if _, err := d.Token(); err != nil {
		return nil, err
	}
	if d.InputOffset()-from < leastEntry {
		return nil, misuse("a suspect or a piece is empty")
	}
	return e, nil
}

func loadField(d *json.Decoder, e *Entry, name string) (err error) {
	switch name {
	case "op":
		return d.Decode(&e.Op)
	case "name":
		return d.Decode(&e.Name)
	case "label":
		return d.Decode(&e.Label)
	case "stream":
		return d.Decode(&e.Stream)
	case "launch":
		return d.Decode(&e.Launch)
	case "blocks":
		return d.Decode(&e.Blocks)
	case "threads":
		return d.Decode(&e.Threads)
	case "buffers":
		return d.Decode(&e.Buffers)
	case "site":
		return d.Decode(&e.Site)
	case "arguments":
		return d.Decode(&e.Arguments)
	case "pieces":
		e.Pieces, err = loadEntries(d)
	case "evidence":
		var evidence *storedError
		err = d.Decode(&evidence)
		e.Evidence = evidence.orNil()
	default:
		err = d.Decode(new(json.RawMessage))
	}
	return err
}

// MarshalJSON writes the error, with a version, so that another process can act on its suspects.
func (e *PoisonedError) MarshalJSON() ([]byte, error) {
	e = report.OrZero(e)
	data, err := json.Marshal(storedFault[[]storedEntry]{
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
	f := storedFault[json.RawMessage]{Suspects: json.RawMessage("null")}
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
	suspects, err := loadEntries(json.NewDecoder(bytes.NewReader(f.Suspects)))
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
