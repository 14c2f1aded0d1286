package dumps

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/gpusink/gpusink/internal/coredump"
	"github.com/gpusink/gpusink/internal/report"
)

const (
	// mostBytes is the largest dump that is read. With cuBLAS loaded one has 26 MB.
	mostBytes = 512 << 20
	// The driver waits for the reader. So the first look at the GPU and a pause in the dump are bounded.
	longestLook  = time.Second
	longestPause = 2 * time.Second
)

// A Catcher reads the process's dumps from a pipe, so that none touches the disk. The driver blocks
// while the pipe is full, and the GPU stands still until then. T is what is noted of it meanwhile.
type Catcher[T any] struct {
	// Path is the name under which the driver can open the pipe.
	Path string

	reader, writer *os.File
	look           func() T
	hold           hold
	keepIn         atomic.Pointer[string]
	caught         atomic.Pointer[[]*Caught[T]]
	reading        sync.Mutex // It is held from a dump's first byte until the dump is in caught.
}

// Caught is one dump.
type Caught[T any] struct {
	Dump *coredump.Dump // It is nil if the dump could not be read, and Err then says why.
	Err  error
	// Seen is what the look at the GPU gave. It is zero if that took too long.
	Seen T
	// Kept is the file that has the dump, if one was asked for. NotKept says why there is none.
	Kept    string
	NotKept error
}

// NewCatcher starts to read. It calls look at the start of each dump.
func NewCatcher[T any](look func() T) (*Catcher[T], error) {
	if runtime.GOOS != "linux" {
		return nil, errors.New("it works only on Linux")
	}
	// In a container the number that /proc knows us by need not be our own.
	self, err := os.Readlink("/proc/self")
	if err != nil {
		return nil, err
	}
	reader, writer, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	c := &Catcher[T]{Path: fmt.Sprintf("/proc/%s/fd/%d", self, writer.Fd()), reader: reader, writer: writer, look: look}
	c.caught.Store(new([]*Caught[T]))
	go c.run()
	return c, nil
}

// KeepIn has later dumps saved in a directory.
func (c *Catcher[T]) KeepIn(dir string) { c.keepIn.Store(&dir) }

// Close stops the reader. The driver must write no more dumps.
func (c *Catcher[T]) Close() error { return errors.Join(c.writer.Close(), c.reader.Close()) }

func (c *Catcher[T]) run() {
	for first := make([]byte, 1); ; {
		// One byte makes no room in the pipe, so the driver stays blocked.
		if _, err := c.reader.Read(first); err != nil {
			return
		}
		c.catch(first)
	}
}

func (c *Catcher[T]) catch(first []byte) {
	c.hold.begin()
	c.reading.Lock()
	defer c.reading.Unlock()
	caught, seen := new(Caught[T]), make(chan T, 1)
	go func() { seen <- c.look() }()
	select {
	case caught.Seen = <-seen:
	case <-time.After(longestLook):
	}
	data, err := c.read(first)
	if caught.Err = err; err == nil {
		caught.Dump, caught.Err = coredump.Read(bytes.NewReader(data), int64(len(data)))
	}
	if dir := c.keepIn.Load(); dir != nil && err == nil {
		caught.Kept, caught.NotKept = keep(*dir, data)
	}
	all := append(slices.Clone(*c.caught.Load()), caught)
	if c.caught.Store(&all); caught.namesItsGPUs() {
		c.hold.end()
	} else {
		c.hold.endLater()
	}
}

func (c *Caught[T]) namesItsGPUs() bool {
	return c.Dump != nil && len(c.Dump.Faults) > 0 && c.Dump.Unlisted == 0
}

// read takes the rest of a dump out of the pipe, even one that is too large to keep.
func (c *Catcher[T]) read(first []byte) (data []byte, err error) {
	defer func() { err = errors.Join(err, c.reader.SetReadDeadline(time.Time{})) }()
	data = slices.Clone(first)
	chunk, total, pauses := make([]byte, 64<<10), len(first), 0
	// A pause is counted in ticks too, so that a process that is stopped does not give up.
	for pauses < int(longestPause/tick) && (total > mostBytes || !coredump.Complete(data)) {
		if err := c.reader.SetReadDeadline(time.Now().Add(tick)); err != nil {
			return nil, err
		}
		n, err := c.reader.Read(chunk)
		if errors.Is(err, os.ErrDeadlineExceeded) {
			pauses++
			continue
		} else if err != nil {
			return nil, err
		}
		if total, pauses = total+n, 0; total <= mostBytes {
			data = append(data, chunk[:n]...)
		}
	}
	if total > mostBytes {
		return nil, fmt.Errorf("it has %s, and the limit is %s", report.Size(int64(total)), report.Size(mostBytes))
	}
	return data, nil
}

// keep writes a file that only its owner can read, since a dump can hold users' data.
func keep(dir string, data []byte) (path string, err error) {
	file, err := os.CreateTemp(dir, "gpusink-*.nvcudmp")
	if err != nil {
		return "", err
	}
	_, err = file.Write(data)
	if err = errors.Join(err, file.Close()); err != nil {
		return "", errors.Join(err, os.Remove(file.Name()))
	}
	return file.Name(), nil
}

// Holding reports whether a dump keeps the work on one GPU from counting as ended. It does so for
// good if it has a fault on that GPU.
func (c *Catcher[T]) Holding(isMine func(coredump.Device) bool) bool {
	// The hold is read first, since it ends only once its dump is listed.
	return c.hold.active() || c.find(isMine) != nil
}

func (c *Catcher[T]) find(isMine func(coredump.Device) bool) *Caught[T] {
	for _, caught := range *c.caught.Load() {
		if caught.Dump != nil && slices.ContainsFunc(caught.Dump.Faults, func(f coredump.Fault) bool { return isMine(f.Device) }) {
			return caught
		}
	}
	return nil
}

// Await gives the dump of a fault that the driver has just reported, or nil if it wrote none. The
// driver has finished writing by then, so this waits only for the dump to be parsed.
func (c *Catcher[T]) Await(isMine func(coredump.Device) bool) *Caught[T] {
	if caught := c.find(isMine); caught != nil {
		return caught
	}
	c.reading.Lock()
	defer c.reading.Unlock()
	if caught := c.find(isMine); caught != nil {
		return caught
	}
	if all := *c.caught.Load(); len(all) > 0 && !all[len(all)-1].namesItsGPUs() {
		return all[len(all)-1]
	}
	return nil
}
