package main

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/gpusink/gpusink/cuda"
	"github.com/gpusink/gpusink/internal/testkit/kernels"
)

const lookupThreads = 256

// lookup is the data of the embed kernels: random tokens, and a table to find them in.
type lookup struct {
	*rig
	checking, trapping, unchecked *cuda.Kernel

	tokens     []int32
	want, got  []float32
	ids        *cuda.Buffer[int32]
	table, out *cuda.Buffer[float32]
}

func (r *rig) lookup(vocabulary, tokens int) (*lookup, error) {
	module, err := r.dev.LoadModule(r.ctx, kernels.ChecksPTX)
	if err != nil {
		return nil, err
	}
	l := &lookup{rig: r, tokens: make([]int32, tokens), want: make([]float32, tokens), got: make([]float32, tokens)}
	for name, k := range map[string]**cuda.Kernel{"embed": &l.checking, "embed_fatal": &l.trapping, "embed_unchecked": &l.unchecked} {
		if *k, err = module.Kernel(name); err != nil {
			return nil, err
		}
	}
	table, random := make([]float32, vocabulary), rand.New(rand.NewPCG(1, 1))
	for i := range table {
		table[i] = float32(i + 1) // No row is 0, which is what a cleared output holds.
	}
	for i := range l.tokens {
		id := random.IntN(vocabulary)
		l.tokens[i], l.want[i] = int32(id), table[id]
	}
	l.ids, l.table, l.out = cuda.Upload(r.s, l.tokens), cuda.Upload(r.s, table), cuda.Upload(r.s, l.got)
	return l, r.sync()
}

func (t *trial) lookup(vocabulary, tokens int) (*lookup, error) {
	r, err := t.rig()
	if err != nil {
		return nil, err
	}
	return r.lookup(vocabulary, tokens)
}

// embed launches a kernel that takes a Check.
func (l *lookup) embed(s *cuda.Stream, k *cuda.Kernel, ids *cuda.Buffer[int32], out *cuda.Buffer[float32]) {
	s.Launch(k, cuda.Grid1D(len(l.tokens), lookupThreads),
		cuda.Check(), ids.In(), l.table.In(), cuda.Value(int32(l.table.Len())), out.Out(), cuda.Value(int32(len(l.tokens))))
}

func (l *lookup) withCheck() { l.embed(l.s, l.checking, l.ids, l.out) }

func (l *lookup) withoutCheck() {
	l.s.Launch(l.unchecked, cuda.Grid1D(len(l.tokens), lookupThreads),
		l.ids.In(), l.table.In(), cuda.Value(int32(l.table.Len())), l.out.Out(), cuda.Value(int32(len(l.tokens))))
}

// found checks the output, and clears it.
func (l *lookup) found(int) error {
	if err := l.out.Download(l.ctx, l.s, l.got); err != nil {
		return err
	}
	if !slices.Equal(l.got, l.want) {
		return errors.New("embed gave the wrong rows")
	}
	l.out.Fill(l.s, 0)
	return l.sync()
}

func (l *lookup) repeating(launch func()) contender {
	return contender{check: l.found, run: timed(func(count int) error {
		for range count {
			launch()
		}
		return l.sync()
	})}
}

func checkedGather(t *trial) error {
	// The rows that one launch reads are, by themselves, twice an H100's L2 cache.
	const vocabulary, tokens, limit = 64 << 20, 4 << 20, 1.01
	l, err := t.lookup(vocabulary, tokens)
	if err != nil {
		return err
	}
	f, err := race(t.closeRounds(), 100, l.repeating(l.withoutCheck), l.repeating(l.withCheck))
	if err != nil {
		return err
	}
	slower := ratio(f[1], f[0])
	t.report(versus{ours: f[1]}.row(t.name).judged(fmt.Sprintf("%.2f x unchecked", limit), slower < limit).
		noting("%.4f x the %s with no check; a table of %s", slower, duration(f[0].time), size(4*vocabulary)))
	return nil
}

func checkedLaunch(t *trial) error {
	const vocabulary, limit = 1000, 0.05
	l, err := t.lookup(vocabulary, lookupThreads)
	if err != nil {
		return err
	}
	if err := t.c.load(t, kernels.ChecksPTX, "embed_unchecked"); err != nil {
		return err
	}
	c := call{"embed_unchecked", lookupThreads, []uint64{uint64(l.ids.Addr()), uint64(l.table.Addr()), vocabulary, uint64(l.out.Addr()), lookupThreads}}
	f, err := race(t.closeRounds(), backToBack/2, contender{t.c.inTurn(c, c), l.found}, l.repeating(l.withoutCheck), l.repeating(l.withCheck))
	if err != nil {
		return err
	}
	added := ratio(f[2], f[0]) - ratio(f[1], f[0])
	t.report(versus{c: f[0], ours: f[1]}.row(t.name + " unchecked"))
	t.report(versus{c: f[0], ours: f[2]}.row(t.name).judged(fmt.Sprintf("adds %.2f x C", limit), added < limit).
		withNoAllocs(f[2]).noting("the check adds %.3f x C", added))
	return nil
}

// failing times launches in which every thread fails, each until its error has been returned.
func (l *lookup) failing() contender {
	bad, last := cuda.AllocOn[int32](l.s, len(l.tokens)), error(nil)
	bad.Fill(l.s, -1)
	want := fmt.Sprintf("token -1 is outside a vocabulary of %d", l.table.Len())
	run := timed(func(count int) error {
		for range count {
			l.embed(l.s, l.checking, bad, l.out)
			var all *cuda.SyncError
			var failed *cuda.CheckError
			if last = l.sync(); !errors.As(last, &all) || len(all.Work) != 1 || !errors.As(last, &failed) || failed.Message != want {
				return errors.Join(fmt.Errorf("want the one error %q", want), last)
			}
		}
		return nil
	})
	return contender{run, func(count int) error {
		if cuda.ResultOK(l.out.Download(l.ctx, l.s, l.got)) {
			return errors.Join(errors.New("the output of a failed launch reads clean"), last)
		}
		l.withCheck() // The device lives.
		return l.found(count)
	}}
}

func millionFailures(t *trial) error {
	const limit = 5 * time.Millisecond
	l, err := t.lookup(1000, 1<<20)
	if err != nil {
		return err
	}
	f, err := race(t.rounds, 10, l.failing())
	if err != nil {
		return err
	}
	t.report(versus{ours: f[0]}.row(t.name).judged(limit.String(), f[0].time < limit).noting("from the launch until Sync returns its error"))
	return nil
}
