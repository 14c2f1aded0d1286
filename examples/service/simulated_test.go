package main

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/gpusink/gpusink/cuda"
	"github.com/gpusink/gpusink/cuda/cudatest"
)

const (
	// deviceVariable makes the test binary be the service, on the "gpu" or a "simulated" device.
	deviceVariable = "SERVICE_DEVICE"
	// With signalsVariable set to a folder, a prompt that starts with one of the tokens below
	// makes a simulated kernel misbehave.
	signalsVariable = "SERVICE_SIGNALS"

	heldToken  = vocabulary - 1 // It makes a file named after the next token, and waits for one named "release".
	trapToken  = vocabulary - 2 // It fails a fatal check, which names its launch.
	crashToken = vocabulary - 3 // It ends the process.
)

var workerArgs []string

func TestMain(m *testing.M) {
	switch device := os.Getenv(deviceVariable); {
	case device == "simulated" && slices.Contains(os.Args, "-worker"):
		workerArgs, os.Args = os.Args[1:], []string{os.Args[0], "-test.run=^TestSimulatedWorker$"}
	case device == "simulated" || device == "gpu":
		main()
		return
	case device != "":
		fmt.Fprintf(os.Stderr, "%s is %q: want gpu or simulated\n", deviceVariable, device)
		os.Exit(2)
	}
	m.Run()
}

// A simulated device belongs to a test, so a simulated worker is one.
func TestSimulatedWorker(t *testing.T) {
	if workerArgs == nil {
		t.Skip("the supervisor runs this in a process of its own")
	}
	t.Cleanup(func() { // This follows the rig's checks, and keeps PASS out of the service's log.
		if !t.Failed() {
			os.Exit(0)
		}
	})
	err := runWorker(parseFlags(workerArgs), func(options ...cuda.DeviceOption) (*cuda.Device, error) {
		return cudatest.New(t, cudatest.Config{Kernels: twins, Options: options}).Device, nil
	})
	if err != nil { // The rig would wait for a stalled kernel.
		fmt.Fprintln(os.Stderr, "service:", err)
		os.Exit(1)
	}
}

func scramble(x uint32) uint32 { return (x ^ x>>15) * 2654435761 }

func sequenceAt(l *cudatest.Launch, i int) *sequence { return &cudatest.Slice[sequence](l, i, 1)[0] }

// twins stand in for the kernels of decode.cu.
var twins = map[string]func(*cudatest.Launch){
	"embed": func(l *cudatest.Launch) {
		s, table, out := sequenceAt(l, 1), cudatest.Slice[uint32](l, 2, vocabulary), cudatest.Slice[uint32](l, 3, width)
		misbehave(l, s)
		token := s.Tokens[s.Position]
		if !l.Check(0, token >= 0 && token < vocabulary, "token %d is outside a vocabulary of %d", token, vocabulary) {
			token = 0
		}
		for i := range out {
			out[i] = scramble(table[token] + uint32(i))
		}
	},
	"attend": func(l *cudatest.Launch) {
		s, state := sequenceAt(l, 0), cudatest.Slice[uint32](l, 2, width)
		row := func(at int32) []uint32 {
			start := (int(s.Pages[at/pageTokens])*pageTokens + int(at%pageTokens)) * width
			return cudatest.Slice[uint32](l, 1, start+width)[start:]
		}
		if copy(row(s.Position), state); s.Position > 0 {
			last, middle := row(s.Position-1), row(s.Position/2)
			for i := range state {
				state[i] += last[i] + middle[i]
			}
		}
	},
	"mix": func(l *cudatest.Launch) {
		in, out, layer := cudatest.Slice[uint32](l, 0, width), cudatest.Slice[uint32](l, 1, width), cudatest.Arg[uint32](l, 2)
		for i := range out {
			out[i] = scramble(in[i] + 3*in[(i+1)%width] + layer)
		}
	},
	"pick": func(l *cudatest.Launch) {
		s := sequenceAt(l, 1)
		if s.Position++; s.Position >= s.Prompt {
			s.Tokens[s.Position] = int32(cudatest.Slice[uint32](l, 0, 1)[0] % vocabulary)
		}
	},
}

func misbehave(l *cudatest.Launch, s *sequence) {
	dir := os.Getenv(signalsVariable)
	if dir == "" || s.Position > 0 {
		return
	}
	switch s.Tokens[0] {
	case trapToken:
		l.CheckFatal(0, false, "the trap token")
	case crashToken:
		os.Exit(3)
	case heldToken:
		if err := os.WriteFile(filepath.Join(dir, fmt.Sprint(s.Tokens[1])), nil, 0o600); err != nil {
			panic(err)
		}
		for start := time.Now(); !exists(filepath.Join(dir, "release")) && time.Since(start) < time.Minute; {
			time.Sleep(2 * time.Millisecond)
		}
	}
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}
