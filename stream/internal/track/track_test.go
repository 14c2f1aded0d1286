package track

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const size = 24

type data = Data[int, string]

func someSpan(dice *rand.Rand) Span {
	start := dice.Int64N(size)
	return Span{start, start + 1 + dice.Int64N(min(size-start, 8))}
}

func TestSpansAgreeWithAByteMap(t *testing.T) {
	dice := rand.New(rand.NewPCG(1, 2))
	for range 300 {
		var set Spans
		var has [size]bool
		for range 6 {
			added, asked := someSpan(dice), someSpan(dice)
			set.Add(added)
			for i := added.Start; i < added.End; i++ {
				has[i] = true
			}
			bytes := has[asked.Start:asked.End]
			require.Equal(t, slices.Contains(bytes, true), set.Overlaps(asked))
			require.Equal(t, !slices.Contains(bytes, false), set.Covers(asked))
			found := slices.Repeat([]bool{true}, size)
			set.Gaps(asked, func(gap Span) { clear(found[gap.Start:gap.End]) })
			require.Equal(t, bytes, found[asked.Start:asked.End])
		}
	}
}

// Work follows other work directly, through other work, or by coming later on the same line.
func TestWorkFollowsAllThatItConflictsWith(t *testing.T) {
	dice := rand.New(rand.NewPCG(3, 4))
	for range 300 {
		var x data
		x.Init(size, false)
		lines := []*Line[int]{{}, {}, {}, {}, {}}
		var uses []Use
		var follows []uint64 // Each of these is a set of work, by number.
		last := map[*Line[int]]uint64{}
		for seq := uint64(1); seq < 30; seq++ {
			if dice.IntN(3) == 0 {
				x.Split(seq, []int64{dice.Int64N(size+4) - 2, dice.Int64N(size)})
			}
			u, line := Use{someSpan(dice), []Mode{Reads, Reads, Writes}[dice.IntN(3)]}, lines[dice.IntN(len(lines))]
			mine := last[line] | 1<<seq
			x.Conflicts(u, func(at Position[int]) {
				require.True(t, u.Has(Writes) || uses[at.Seq-1].Has(Writes), "readers never wait for each other")
				mine |= follows[at.Seq-1]
			})
			for i, earlier := range uses {
				if earlier.Overlaps(u.Span) && (earlier.Has(Writes) || u.Has(Writes)) {
					require.NotZero(t, mine&(1<<(i+1)), "work %d overtakes %d", seq, i+1)
				}
			}
			x.Register(u, Position[int]{line, seq}, seq, func(Position[int], bool) {})
			uses, follows, last[line] = append(uses, u), append(follows, mine), mine
		}
		for _, line := range lines {
			line.Retired = 30
		}
		assert.Empty(t, x.Users(Span{0, size}))
	}
}

func TestOnlyAWriteOfAWholePartClearsItsMark(t *testing.T) {
	var x data
	x.Init(size, false)
	mark, at := "bad", Position[int]{new(Line[int]), 1}
	x.SetMark(Use{Span{0, 1}, Writes}, &mark)
	x.Split(1, []int64{8})
	x.Register(Use{Span{0, size - 1}, Writes | Overwrites}, at, 2, nil)
	assert.Nil(t, x.Mark(Use{Span{0, 8}, Reads}))
	assert.Same(t, &mark, x.Mark(Use{Span{8, 9}, Reads}))
	assert.Same(t, &mark, x.Mark(Use{Span{8, 9}, Shares}))
	assert.Nil(t, x.Mark(Use{Span{8, 9}, Writes}))

	x.SetMark(Use{Span{0, size}, Writes | Allocates}, &mark)
	x.Clear(Span{0, size}, 3, func(*Part[int, string]) {})
	assert.Same(t, &mark, x.Mark(Use{Span{0, 1}, Writes}), "a failed allocation is marked for good")
}

func TestBlankMemory(t *testing.T) {
	var x data
	x.Init(size, true)
	all, at := Span{0, size}, Position[int]{new(Line[int]), 1}
	x.Register(Use{all, Writes | Allocates}, at, 1, nil)
	assert.True(t, x.Blank(Use{all, Reads}))
	assert.False(t, x.Blank(Use{all, Reads | Writes}))
	x.Register(Use{Span{0, 8}, Writes}, at, 2, nil)
	assert.False(t, x.Blank(Use{all, Reads}))
	assert.True(t, x.Blank(Use{all, Reads | Copies}))
	x.Fill(Span{8, size})
	assert.False(t, x.Blank(Use{all, Reads | Copies}))
}

func TestEffectsReadOnlyWhatTheSeriesHasNotOverwritten(t *testing.T) {
	var x data
	var e Effects[int, string]
	x.Init(size, true)
	x.Split(1, []int64{8, 16})
	var needs []Span
	for _, u := range []Use{{Span{0, 4}, Writes | Overwrites}, {Span{4, 10}, Writes | Overwrites}, {Span{0, 12}, Reads | Copies}} {
		e.Read(&x, u, func(u Use) { needs = append(needs, u.Span) })
		e.Write(&x, u)
	}
	assert.Equal(t, []Span{{10, 12}}, needs)
	assert.Equal(t, []Use{{Span{0, 8}, Writes | Overwrites | Widened}, {Span{8, 16}, Reads | Writes | Widened}}, e.Uses(&x))
}
