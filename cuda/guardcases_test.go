package cuda_test

import (
	"context"
	"encoding/binary"
	"encoding/hex"
	"encoding/json"
	"flag"
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpusink/gpusink/cuda"
	"github.com/gpusink/gpusink/internal/cu/raw"
	"github.com/gpusink/gpusink/internal/testkit/hardware"
)

var casesDir = flag.String("cases", "", "a folder that the programs in scripts/sound have written to")

// recorded is launches that another program would make. In their arguments, buffer i is at (0x7e00+i)<<32.
type recorded struct {
	PTX string
	// A buffer is a file, a number of bytes of scratch space, or a kind of value and a count.
	Buffers []string
	Steps   []struct {
		Kernel      string
		Grid, Block [3]int
		Shared      int
		Args        []string
		Fill        uint64
		Value       byte
		Bytes       int
	}
}

func eachCase(t *testing.T, pattern string, test func(name string, c *recorded)) {
	if *casesDir == "" {
		t.Skip("-cases does not name a folder")
	}
	files, err := filepath.Glob(filepath.Join(*casesDir, pattern+".json"))
	require.NoError(t, err)
	require.NotEmpty(t, files)
	for _, file := range files {
		var c recorded
		require.NoError(t, json.Unmarshal(readCase(t, filepath.Base(file)), &c))
		test(strings.TrimSuffix(filepath.Base(file), ".json"), &c)
	}
}

func readCase(t *testing.T, name string) []byte {
	data, err := os.ReadFile(filepath.Join(*casesDir, name))
	require.NoError(t, err)
	return data
}

var generated = map[string][]byte{}

func contentsOf(t *testing.T, buffer string) (data []byte, scratch bool) {
	if n, err := strconv.Atoi(buffer); err == nil {
		return make([]byte, n), true
	}
	kind, count, isGenerated := strings.Cut(buffer, ":")
	if !isGenerated {
		return readCase(t, buffer), false
	}
	if generated[buffer] == nil {
		n, err := strconv.Atoi(count)
		require.NoError(t, err)
		words, random := make([]uint32, n), rand.New(rand.NewPCG(1, 2))
		for i := range words {
			switch kind {
			case "floats":
				words[i] = math.Float32bits(random.Float32())
			case "halves": // Each is between -1/2 and 1/2.
				words[i] = random.Uint32() & 0xb7ffb7ff
			case "indexes":
				words[i] = random.Uint32N(uint32(n))
			}
		}
		generated[buffer] = raw.Bytes(words)
	}
	return generated[buffer], false
}

// staged is a case on a device. Only the buffers among results are compared.
type staged struct {
	*rig
	*recorded
	buffers, results []*cuda.Buffer[byte]
}

func (r *rig) stage(c *recorded) *staged {
	s := &staged{rig: r, recorded: c}
	for _, buffer := range c.Buffers {
		data, scratch := contentsOf(r.T, buffer)
		if s.buffers = append(s.buffers, cuda.Upload(r.s, data)); !scratch {
			s.results = append(s.results, s.buffers[len(s.buffers)-1])
		}
	}
	return s
}

func (c *staged) close() {
	for _, b := range c.buffers {
		assert.NoError(c, b.Close())
	}
}

func (c *staged) locate(address uint64) (b *cuda.Buffer[byte], offset int) {
	if i := address>>32 - 0x7e00; i < uint64(len(c.buffers)) {
		return c.buffers[i], int(uint32(address))
	}
	return nil, 0
}

// queue passes each pointer to a buffer's start as that buffer, and any other by Value.
func (c *staged) queue(s *cuda.Stream, mod *cuda.Module) {
	for _, step := range c.Steps {
		if b, offset := c.locate(step.Fill); b != nil {
			must(b.Slice(offset, offset+step.Bytes))(c.rig).Fill(s, step.Value)
			continue
		}
		var args []cuda.Arg
		for _, text := range step.Args {
			value := must(hex.DecodeString(text))(c.rig)
			var whole *cuda.Buffer[byte]
			for word := range slices.Chunk(value[:len(value)&^7], 8) {
				if b, offset := c.locate(binary.LittleEndian.Uint64(word)); b != nil && len(value) == 8 && offset == 0 {
					whole = b
				} else if b != nil {
					binary.LittleEndian.PutUint64(word, uint64(b.Addr())+uint64(offset))
					args = append(args, cuda.Indirect(b.InOut()))
				}
			}
			if whole != nil {
				args = append(args, whole.InOut())
			} else {
				args = append(args, cuda.ValueOfBytes(value))
			}
		}
		k, dim := must(mod.Kernel(step.Kernel))(c.rig), func(d [3]int) cuda.Dim { return cuda.Dim{X: d[0], Y: d[1], Z: d[2]} }
		require.NoError(c, k.AllowShared(step.Shared))
		s.Launch(k, cuda.Grid{Blocks: dim(step.Grid), Threads: dim(step.Block), SharedBytes: step.Shared}, args...)
	}
}

// unhurried is a rig whose modules may take long to compile.
func unhurried(t *testing.T) *rig {
	r := onGPU(t, cuda.Guard(cuda.GuardOff))
	r.ctx = context.Background()
	return r
}

var allLevels = []cuda.GuardLevel{cuda.GuardOff, cuda.GuardOn, cuda.GuardFull}

func TestSoundKernels(t *testing.T) {
	eachCase(t, "*", func(name string, c *recorded) {
		t.Run(name, func(t *testing.T) {
			r := unhurried(t)
			var modules []*cuda.Module
			start := time.Now()
			now := func(what string) { t.Logf("at %.0f s: %s", time.Since(start).Seconds(), what) }
			for _, level := range allLevels {
				now("loading at " + level.String())
				modules = append(modules, must(r.dev.LoadModule(r.ctx, readCase(t, c.PTX), cuda.GuardModule(level)))(r))
			}
			for _, buffer := range c.Buffers {
				contentsOf(t, buffer) // It is kept, and need not be made in this process's turn.
			}
			now("waiting for its turn")
			hardware.TakeTurn(t) // Several processes may compile at once, but a bad rewrite could fault.
			var cancel context.CancelFunc
			r.ctx, cancel = context.WithTimeout(r.ctx, 30*time.Second)
			t.Cleanup(func() { cancel(); r.ctx = context.Background() })
			var want [][]byte
			for _, mod := range modules {
				now("running at " + mod.Guard().String())
				level, s := mod.Guard(), r.stage(c)
				s.queue(r.s, mod)
				require.NoError(t, r.s.Sync(r.ctx), level)
				for i, b := range s.results {
					if got := download(r, r.s, b); level == cuda.GuardOff {
						want = append(want, got)
					} else {
						assert.True(t, slices.Equal(want[i], got), "result %d differs at %v", i, level)
					}
				}
				s.close()
				for i := 0; i < len(c.Steps) && level != cuda.GuardOff; i++ {
					if name := c.Steps[i].Kernel; name != "" {
						coverage, why := must(mod.Kernel(name))(r).Coverage()
						t.Logf("ran at %v: %s: %v %q", level, name, coverage, why)
					}
				}
			}
		})
	})
}

// TestGuardCost prints each kernel's time, and each level's over it: the median of nine replays, taken
// in turns. Under compute-sanitizer it prints only the plain kernel's, as the better of two launches.
func TestGuardCost(t *testing.T) {
	var r *rig
	logs, count := make([]float64, len(allLevels)), 0.0
	modules := map[string]*cuda.Module{}
	eachCase(t, "cost-*", func(name string, c *recorded) {
		if r == nil {
			r = unhurried(t)
		}
		s, levels, repeats := r.stage(c), allLevels, map[bool]int{true: 200, false: 5}[strings.Contains(name, "tiny")]
		defer s.close()
		timed := func(queue func()) float64 {
			start := r.s.RecordEvent()
			queue()
			end := r.s.RecordEvent()
			r.sync(r.s)
			return float64(must(cuda.Elapsed(start, end))(r)) / float64(time.Microsecond)
		}
		module := func(level cuda.GuardLevel) *cuda.Module {
			if key := c.PTX + level.String(); modules[key] == nil {
				modules[key] = must(r.dev.LoadModule(r.ctx, readCase(t, c.PTX), cuda.GuardModule(level)))(r)
			}
			return modules[c.PTX+level.String()]
		}
		if *sanitized {
			once := func() { s.queue(r.s, module(cuda.GuardOff)) }
			fmt.Printf("%-24s %9.1f µs\n", name, min(timed(once), timed(once)))
			return
		}
		graphs, times := make([]*cuda.Graph, len(levels)), make([][]float64, len(levels))
		for i, level := range levels {
			mod := module(level)
			graphs[i] = must(r.dev.Capture(r.ctx, func(capturing *cuda.Stream) error {
				for range repeats {
					s.queue(capturing, mod)
				}
				return nil
			}))(r)
		}
		for range 9 {
			for i, g := range graphs {
				r.s.Replay(g) // The timed one is queued while this one runs.
				times[i] = append(times[i], timed(func() { r.s.Replay(g) })/float64(repeats))
			}
		}
		for i := range levels {
			slices.Sort(times[i])
			logs[i] += math.Log(times[i][4] / times[0][4])
			assert.NoError(t, graphs[i].Close())
		}
		fmt.Printf("%-24s %9.1f µs   on %.2f   full %.2f\n", name, times[0][4], times[1][4]/times[0][4], times[2][4]/times[0][4])
		count++
	})
	if count > 0 {
		fmt.Printf("geometric mean of %v: on %.3f, full %.3f\n", count, math.Exp(logs[1]/count), math.Exp(logs[2]/count))
	}
}
