package streamtest

import "time"

// Check tests one rule, with less patience than Run has.
func Check(name string, s Subject, patience time.Duration) error {
	for _, r := range rules {
		if r.name == name {
			_, err := r.check(s, patience)
			return err
		}
	}
	panic("no rule is called " + name)
}

// RunWithin is Run with less patience.
var RunWithin = run
