package group

import (
	"context"
	"os"
	"strings"
	"time"

	"github.com/gpusink/gpusink/internal/report"
)

const (
	timeoutVariable = "GPUSINK_TIMEOUT"
	defaultTimeout  = 5 * time.Minute
)

// Timeout is how long a wait lasts if its context has no deadline: GPUSINK_TIMEOUT,
// as 90s, 2m or plain seconds, or else five minutes. Any other value is an error.
func Timeout() (time.Duration, error) {
	given := os.Getenv(timeoutVariable)
	text := strings.TrimSpace(given)
	if text == "" {
		return defaultTimeout, nil
	}
	if strings.Trim(text, "0123456789.") == "" {
		text += "s"
	}
	limit, err := time.ParseDuration(text)
	if err != nil || limit <= 0 {
		return 0, report.Errorf("%s is %q: want a time above zero, such as 90s, 2m or plain seconds; %s",
			timeoutVariable, given, report.See("group-timeout"))
	}
	return limit, nil
}

// deadline is the context of one call, which ends when that call has waited too long.
type deadline struct {
	context.Context
	cancel context.CancelFunc
	limit  time.Duration // limit is 0 if the deadline is the caller's.
}

func newDeadline(ctx context.Context, limit time.Duration) deadline {
	if _, has := ctx.Deadline(); has {
		ctx, cancel := context.WithCancel(ctx)
		return deadline{ctx, cancel, 0}
	}
	ctx, cancel := context.WithTimeout(ctx, limit)
	return deadline{ctx, cancel, limit}
}

func (w deadline) timeout(busy []int) *TimeoutError {
	return &TimeoutError{Busy: busy, Err: w.Err(), limit: w.limit}
}
