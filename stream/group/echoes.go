package group

import (
	"context"
	"reflect"
	"slices"

	"github.com/gpusink/gpusink/internal/report"
)

// dropEchoes removes what only repeats the group's failure. A user's own error that is
// joined to such an echo stays.
func (d *drained) dropEchoes(failure *Error) {
	known := map[error]bool{}
	for _, cause := range causes(nil, failure, true) {
		known[cause] = true
	}
	isKnown := func(err error) bool { return hasIdentity(err) && known[err] }
	var without func(err error) []error
	without = func(err error) (rest []error) {
		switch {
		case err == nil || err == errFailed || isKnown(err): //nolint:errorlint // It is ours.
			return nil
		case !hasIdentity(err) && reflect.DeepEqual(err, failure.Err): // With ==, a user's type could panic.
			return nil
		case !slices.ContainsFunc(causes(nil, err, true), isKnown):
			return []error{err}
		}
		for _, cause := range report.Causes(err) {
			rest = append(rest, without(cause)...)
		}
		return rest
	}
	var kept []error
	for _, err := range d.work {
		if rest := report.Join(without(err)); rest != nil {
			kept = append(kept, rest)
		}
	}
	d.work = kept
}

// causes lists the errors in a tree that stand for one failure. errors.Is would not do: it also
// matches an unrelated failure that has the same code. direct says that only our own errors lead
// here. Beneath a user's error lie sentinels, such as io.EOF, which unrelated failures share.
func causes(list []error, err error, direct bool) []error {
	if err == nil {
		return list
	}
	ours, inner := report.IsOurs(err), report.Causes(err)
	if hasIdentity(err) && (direct || ours && len(inner) > 0) {
		list = append(list, err)
	}
	for _, cause := range inner {
		list = causes(list, cause, direct && ours)
	}
	return list
}

func hasIdentity(err error) bool {
	//nolint:errorlint // Unrelated failures share these two.
	return err != errFailed && err != context.Canceled && reflect.TypeOf(err).Kind() == reflect.Pointer
}
