// Package pick chooses the calls that an injected fault fails.
package pick

import "math/rand/v2"

// Picker counts calls. It is not safe for concurrent use.
type Picker struct {
	nth, calls int
	chance     float64
	random     *rand.Rand
}

// New picks only the nth call, or each by chance, or with neither all of them. The same
// seed picks the same calls.
func New(nth int, chance float64, seed uint64) *Picker {
	return &Picker{nth: nth, chance: chance, random: rand.New(rand.NewPCG(seed, 0))}
}

// Valid reports whether a user has asked for one way of picking at most.
func Valid(nth int, chance float64) bool {
	return nth >= 0 && chance >= 0 && chance <= 1 && (nth == 0 || chance == 0)
}

// Next counts a call, and reports whether it is picked.
func (p *Picker) Next() bool {
	p.calls++
	lucky := p.chance > 0 && p.random.Float64() >= p.chance
	return !lucky && (p.nth <= 0 || p.nth == p.calls)
}

// Calls is the count so far.
func (p *Picker) Calls() int { return p.calls }
