// Package report stands in for the real one, which only words the sink's errors.
package report

import (
	"errors"
	"log/slog"
)

func Join(errs []error) error {
	if len(errs) == 1 {
		return errs[0]
	}
	return errors.Join(errs...)
}

func Log(error, ...slog.Attr) slog.Value { return slog.Value{} }

func OrZero[T any](e *T) *T { return e }
