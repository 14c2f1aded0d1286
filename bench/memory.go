package main

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"

	"github.com/gpusink/gpusink/cuda"
	"github.com/gpusink/gpusink/internal/cu/dl"
)

// allocate has no peer: gorgonia.org/cu binds no pools.
func allocate(t *trial) error {
	const length = 4 << 20
	r, err := t.rig()
	if err != nil {
		return err
	}
	ours := timed(func(count int) error {
		for range count {
			if err := cuda.AllocOn[byte](r.s, length).Close(); err != nil {
				return err
			}
			if err := r.sync(); err != nil {
				return err
			}
		}
		return nil
	})
	f, err := race(t.rounds, 3000, contender{run: t.c.alloc(length)}, contender{run: ours})
	if err != nil {
		return err
	}
	t.report(versus{c: f[0], ours: f[1]}.within(t.name, 3))
	return nil
}

// transfers is the memory that all contenders copy, since where it lies affects the rate.
type transfers struct {
	*rig
	want, slice []byte
	device      *cuda.Buffer[byte]
	pinned      *cuda.Pinned[byte]
}

// copies times a copy and the wait for it.
func copies(t *trial, length int) error {
	r, err := t.rig()
	if err != nil {
		return err
	}
	x := &transfers{rig: r, want: make([]byte, length), slice: make([]byte, length)}
	for i := 0; i < length; i += 8 {
		binary.LittleEndian.PutUint64(x.want[i:], uint64(i+1)*0x9e3779b97f4a7c15) // no two words alike
	}
	if x.device, err = cuda.Alloc[byte](r.ctx, r.dev, length); err != nil {
		return err
	}
	if x.pinned, err = cuda.AllocPinned[byte](r.ctx, r.dev, length); err != nil {
		return err
	}
	pinned := dl.Bytes(x.pinned.Addr(), length)
	download := timed(func(count int) error {
		for range count {
			if err := x.device.Download(r.ctx, r.s, x.slice); err != nil {
				return err
			}
		}
		return nil
	})
	return errors.Join(
		x.measure(t, "pinned up", pinned, true, 1.05, r.eachSynced(func() { cuda.Copy(r.s, x.device, x.pinned) })),
		x.measure(t, "pinned down", pinned, false, 1.05, r.eachSynced(func() { cuda.Copy(r.s, x.pinned, x.device) })),
		x.measure(t, "slice up", x.slice, true, 1.15, r.eachSynced(func() { x.device.Upload(r.s, x.slice) })),
		x.measure(t, "slice down", x.slice, false, 1.15, download),
		x.pinned.Close(), x.device.Close())
}

// measure applies limit only to a large copy.
func (x *transfers) measure(t *trial, name string, host []byte, up bool, limit float64, ours loop) error {
	contenders := []contender{{run: t.c.copy(x.device.Addr(), host, up)}, {run: t.peer.copy(x.device.Addr(), host, up)}, {run: ours}}
	for i, who := range []string{"C", "gorgonia", "gpusink"} {
		if err := x.verify(t.c, host, up, contenders[i].run); err != nil {
			return fmt.Errorf("%s by %s: %w", name, who, err)
		}
	}
	large, count := len(host) > 1<<20, 500
	if large {
		count = 1
	}
	f, err := interleave(t.rounds, count, contenders...) // verify has warmed them up
	if err != nil {
		return fmt.Errorf("%s: %w", name, err)
	}
	v, name := versus{f[0], f[1], f[2]}, t.name+" "+name
	if large {
		t.report(v.within(name, limit).noting("%.1f GB/s", float64(len(host))/v.ours.time.Seconds()/1e9))
	} else {
		t.report(v.row(name))
	}
	return nil
}

// verify makes one copy onto zeros and compares the bytes. C does the opposite copy,
// so that two faults of one contender cannot cancel.
func (x *transfers) verify(c *native, host []byte, up bool, run loop) error {
	there, back := run, c.copy(x.device.Addr(), host, !up)
	if !up {
		there, back = back, there
	}
	x.device.Fill(x.s, 0)
	if err := x.sync(); err != nil {
		return err
	}
	copy(host, x.want)
	if _, err := there(1); err != nil {
		return err
	}
	clear(host)
	if _, err := back(1); err != nil {
		return err
	}
	if !bytes.Equal(host, x.want) {
		return errors.New("the bytes differ")
	}
	return nil
}
