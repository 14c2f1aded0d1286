package hardware

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"

	"go.uber.org/atomic"
	"golang.org/x/sys/unix"

	"github.com/gpusink/gpusink/internal/testkit/isolate"
)

func turnFile() string {
	return filepath.Join(os.TempDir(), fmt.Sprintf("gpusink-faults-%d.lock", os.Getuid()))
}

// hang is how long a test must have run, before it failed, to be taken for one that hung.
const hang = 10 * time.Second

// hung names the test that hung.
var hung atomic.String

// TakeTurn is for a test that faults a real GPU. It waits until no other such test is running, in
// any process, since faults that overlap can stall the GPU or leave it unusable. Call it once, before
// starting the process that faults. Once such a test has hung, the later ones fail here, since more
// faults could do a failing GPU more harm.
func TakeTurn(t testing.TB) {
	t.Helper()
	if isolate.IsChild() { // Its parent has the turn.
		return
	}
	file, err := os.OpenFile(turnFile(), os.O_RDONLY|os.O_CREATE, 0o600)
	if err == nil {
		t.Cleanup(func() { _ = file.Close() }) // Nothing was written.
		err = unix.Flock(int(file.Fd()), unix.LOCK_EX)
	}
	if err != nil {
		t.Fatalf("wait for a turn to fault the GPU: %v", err)
	}
	if name := hung.Load(); name != "" {
		t.Fatalf("not tried, since %s hung", name)
	}
	start := time.Now()
	t.Cleanup(func() {
		if t.Failed() && time.Since(start) >= hang {
			hung.Store(t.Name())
			t.Log(Hung)
		}
	})
}
