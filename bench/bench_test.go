package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestRaceInterleavesAndDropsTheWarmUp(t *testing.T) {
	var order string
	scripted := func(name string, costs ...time.Duration) contender {
		return contender{run: func(count int) (time.Duration, error) {
			order += name
			cost := costs[0]
			costs = costs[1:]
			return cost * time.Duration(count), nil
		}}
	}
	f, err := race(3, 10, scripted("a", 999, 5, 90, 7), scripted("b", 999, 3, 1, 2))
	require.NoError(t, err)
	assert.Equal(t, "ab"+"ab"+"ba"+"ab", order)
	assert.Equal(t, []time.Duration{7, 2}, []time.Duration{f[0].time, f[1].time})
	assert.Equal(t, 2.5, median([]float64{4, 1, 3, 2}))
}

func TestWrongResultGivesNoFigure(t *testing.T) {
	wrong := errors.New("wrong sum")
	f, err := race(1, 1, contender{timed(func(int) error { return nil }), func(int) error { return wrong }})
	assert.ErrorIs(t, err, wrong)
	assert.Empty(t, f)
}

func TestVerdicts(t *testing.T) {
	for _, c := range []struct {
		ours figure
		want string
	}{
		{figure{1150, 0}, met},
		{figure{1151, 0}, missed},
		{figure{900, 1}, missed},
	} {
		r := versus{c: figure{time: 1000}, ours: c.ours}.within("case", 1.15).withNoAllocs(c.ours)
		assert.Equal(t, c.want, r.verdict, "%+v", c.ours)
		assert.Equal(t, "1.15 x C, no alloc", r.target)
		assert.Empty(t, r.peer)
	}
}

func TestCaseThatFailsIsCleanedUp(t *testing.T) {
	failed, leaked := errors.New("failed"), errors.New("leaked")
	err := new(trial).perform(func(t *trial) error {
		t.cleanup(func() error { return leaked })
		return failed
	})
	assert.ErrorIs(t, err, failed)
	assert.ErrorIs(t, err, leaked)
	assert.ErrorContains(t, new(trial).perform(func(*trial) error { panic("oops") }), "panic: oops")
}

func TestChoose(t *testing.T) {
	chosen, err := choose("^copy")
	require.NoError(t, err)
	assert.Len(t, chosen, 2)
	_, err = choose("nothing")
	assert.ErrorContains(t, err, "launch/saxpy")
	_, err = choose("(")
	assert.Error(t, err)
}

func TestBlamePlanIsSeeded(t *testing.T) {
	assert.Len(t, plan(1), 50)
	assert.Equal(t, plan(1), plan(1))
	assert.NotEqual(t, plan(1), plan(2))
}

func TestNoFaultIsPlantedAfterATrialThatCouldNotBeRun(t *testing.T) {
	hung := errors.New("hung")
	tasks := []task{{Place: 1}, {Place: 2}, {Place: 3}, {Place: 4}}
	answers, errs := doAll(tasks, 1, func(_ context.Context, what task) (int, error) {
		if what.Place == 2 {
			return 0, hung
		}
		return what.Place, nil
	}, func(task, int, error) {})
	assert.Equal(t, []int{1, 0, 0, 0}, answers)
	assert.Equal(t, []error{nil, hung, errNotTried, errNotTried}, errs)
}

func TestAReplayIsJudgedByItsWholeCallToo(t *testing.T) {
	small := replayCost{versus{c: figure{time: 30}, ours: figure{time: 70}}, figure{time: 30}}
	assert.Equal(t, met, small.row("case").verdict)
	assert.Equal(t, missed, replayCost{whole: versus{c: figure{time: 30}, ours: figure{time: 91}}}.row("case").verdict)
	for _, c := range []struct {
		whole, share time.Duration
		want         string
	}{{180, 40, met}, {181, 40, missed}, {180, 50, missed}} {
		large := replayCost{versus{c: figure{time: 60}, ours: figure{time: c.whole}}, figure{time: c.share}}
		assert.Equal(t, c.want, large.grownFrom(small, "case").verdict, "%+v", c)
	}
}

func TestARunIsJudgedByWhatItAdds(t *testing.T) {
	assert.Equal(t, met, aboveBare("case", figure{time: 3000}, figure{time: 4500}).verdict)
	assert.Equal(t, missed, aboveBare("case", figure{time: 3000}, figure{time: 4501}).verdict)
}

func TestScore(t *testing.T) {
	var s score
	s.add(finding{Guilty: 0, Suspects: []uint64{4}}, nil)
	s.add(finding{Guilty: 1, Suspects: []uint64{3, 4}}, nil)
	s.add(finding{Guilty: -1}, nil)
	s.add(finding{}, errors.New("crashed"))
	assert.Equal(t, score{trials: 4, first: 1, among: 2, failed: 1, mostSuspects: 2}, s)
}

func TestABaselineIsAnEarlierTable(t *testing.T) {
	earlier := versus{figure{time: 1000}, figure{time: 1100}, figure{time: 1200}}
	path := filepath.Join(t.TempDir(), "table")
	require.NoError(t, os.WriteFile(path, fmt.Appendln(nil, heading, "\n", earlier.row("case"), "\n", earlier.row("case off")), 0o600))
	base, err := readBaseline(path)
	require.NoError(t, err)
	for ours, want := range map[time.Duration]string{1130: met, 1150: missed} {
		assert.Equal(t, want, versus{c: figure{time: 1000}, ours: figure{time: ours}}.against(base, "case", 0.70).verdict)
	}
	assert.Empty(t, earlier.against(base, "new case", 0.70).verdict)

	require.NoError(t, os.WriteFile(path, []byte("no table\n"), 0o600))
	_, err = readBaseline(path)
	assert.ErrorContains(t, err, "has no row")
}
