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
	anonymous := !hasIdentity(failure.Err)
	echoes := func(err error) bool {
		return anonymous && reflect.DeepEqual(err, failure.Err) || // With ==, a user's type could panic.
			slices.ContainsFunc(causes(nil, err, true), func(cause error) bool { return known[cause] })
	}
	var kept []error
	for _, err := range d.work {
		if rest := report.Without(err, echoes); rest != nil && rest != errFailed { //nolint:errorlint // It is ours.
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
