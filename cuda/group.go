package cuda

import (
	"errors"

	"github.com/gpusink/gpusink/stream"
	"github.com/gpusink/gpusink/stream/group"
)

// Progress is a view of how far the stream has got. It makes a Stream a [group.Member].
func (s *Stream) Progress() stream.Progress { return s.inner().Progress() }

// Place opens a device for each rank of a group: rank r gets device ordinals[r].
// Ranks with the same ordinal share one Device. If the list is empty or a device
// does not open, the error is a [*group.PlacementError] and nothing is left open.
func Place(ordinals []int, options ...DeviceOption) ([]*Device, error) {
	if len(ordinals) == 0 {
		return nil, &group.PlacementError{Devices: deviceNames(options), Err: misuse("the list of ordinals is empty")}
	}
	placed, opened := make([]*Device, len(ordinals)), map[int]*Device{}
	for rank, ordinal := range ordinals {
		if opened[ordinal] == nil {
			dev, err := Open(ordinal, options...)
			if err != nil {
				for _, other := range opened {
					err = errors.Join(err, other.Close())
				}
				return nil, &group.PlacementError{Rank: rank, Devices: deviceNames(options), Err: err}
			}
			opened[ordinal] = dev
		}
		placed[rank] = opened[ordinal]
	}
	return placed, nil
}

// deviceNames is for an error that has its cause already, so it reports no other.
func deviceNames(options []DeviceOption) (names []string) {
	c := configure(options)
	if loadDriver(&c) != nil {
		return nil
	}
	n, _ := count(c.Driver)
	for ordinal := range n {
		handle, _ := c.Driver.DeviceGet(ordinal)
		name, _ := c.Driver.DeviceGetName(handle)
		names = append(names, name)
	}
	return names
}
