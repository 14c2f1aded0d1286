package stream

import (
	"cmp"
	"encoding/json"
	"slices"

	"github.com/gpusink/gpusink/internal/report"
	"github.com/gpusink/gpusink/stream/internal/stored"
)

func storeEntries(entries []Entry) (list []*stored.Entry) {
	for _, e := range entries {
		list = append(list, &stored.Entry{
			Op: e.Op, Name: e.Name, Label: e.Label, Stream: e.Stream, Launch: e.Launch, Blocks: e.Blocks, Threads: e.Threads,
			Buffers: e.Buffers, Site: e.Site, Pieces: storeEntries(e.Pieces), Arguments: e.Arguments, Evidence: stored.Keep(e.Evidence),
		})
	}
	return list
}

func loadEntries(list []*stored.Entry) ([]Entry, error) {
	entries := slices.Grow([]Entry(nil), len(list))
	for _, e := range list {
		if e == nil {
			return nil, misuse("a suspect or a piece is not an object")
		}
		pieces, err := loadEntries(e.Pieces)
		if err != nil {
			return nil, err
		}
		entries = append(entries, Entry{
			Op: e.Op, Name: e.Name, Label: e.Label, Stream: e.Stream, Launch: e.Launch, Blocks: e.Blocks, Threads: e.Threads,
			Buffers: e.Buffers, Site: e.Site, Pieces: pieces, Arguments: e.Arguments, Evidence: e.Evidence.OrNil(),
		})
	}
	return entries, nil
}

// MarshalJSON writes the error, with a version, so that another process can act on its suspects.
func (e *PoisonedError) MarshalJSON() ([]byte, error) {
	e = report.OrZero(e)
	data, err := json.Marshal(stored.Fault{
		Version: stored.Version, Text: e.Error(), Device: e.Device, Cause: cmp.Or(stored.Keep(e.Err), new(stored.Error)),
		Likely: e.Likely && len(e.Suspects) > 0, Exact: e.Exact && len(e.Suspects) == 1,
		Evidence: stored.Keep(e.Evidence), Suspects: storeEntries(e.Suspects),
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
	var f stored.Fault
	// A field of the wrong type does not stop the parser, so a newer version is still seen.
	switch err := json.Unmarshal(data, &f); {
	case f.Version > stored.Version:
		return nil, misuse("it has version %d, and this gpusink reads up to %d", f.Version, stored.Version)
	case err != nil:
		return nil, err
	case f.Version < 1:
		return nil, misuse("it has no version, so it is some other JSON")
	case f.Cause == nil || f.Text == "":
		return nil, misuse("it lacks its cause or its text")
	}
	suspects, err := loadEntries(f.Suspects)
	if err != nil {
		return nil, err
	}
	if f.Likely && len(suspects) == 0 || f.Exact && len(suspects) != 1 {
		return nil, misuse("it claims to know the guilty work, but has %s", report.Count(len(suspects), "suspect"))
	}
	return &PoisonedError{
		Device: f.Device, Err: f.Cause, Suspects: suspects, Likely: f.Likely, Exact: f.Exact,
		Evidence: f.Evidence.OrNil(), stored: stored.Printable(f.Text),
	}, nil
}
