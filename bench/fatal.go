package main

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/gpusink/gpusink/cuda"
)

const (
	fatalCheck      = "fatal check"
	fatalTrials     = 50
	fatalStreams    = 32
	fatalLaunches   = 32 // Each stream makes so many.
	fatalTokens     = 1 << 16
	fatalVocabulary = 32000
	fatalToken      = 99999
)

// naming is what a child's fatal error said.
type naming struct {
	Machine, Text string
	Exact         bool
	Streams       []string // Streams and the next field have an entry for each suspect.
	Launches      []uint64
	Evidence      string // Evidence is the text of its CheckError.
}

func fatalPlan(seed uint64) []task {
	random, tasks := rand.New(rand.NewPCG(seed, 0)), make([]task, fatalTrials)
	for i := range tasks {
		tasks[i] = task{Fault: fatalCheck, Place: 1 + random.IntN(fatalLaunches), Stream: random.IntN(fatalStreams), Token: random.IntN(fatalTokens)}
	}
	return tasks
}

func request(i int) string { return fmt.Sprint("request ", i) }

// failFatally has every stream launch one kernel from one line, and gives one launch a bad token.
func (r *rig) failFatally(what task) (naming, error) {
	l, err := r.lookup(fatalVocabulary, fatalTokens)
	if err != nil {
		return naming{}, err
	}
	tokens := slices.Clone(l.tokens)
	tokens[what.Token] = fatalToken
	bad := cuda.Upload(r.s, tokens)
	streams, outs := make([]*cuda.Stream, fatalStreams), make([]*cuda.Buffer[float32], fatalStreams)
	for i := range streams {
		if streams[i], err = r.dev.NewStream(cuda.Label(request(i))); err != nil {
			return naming{}, err
		}
		outs[i] = cuda.AllocOn[float32](streams[i], fatalTokens)
	}
	if err := r.dev.Sync(r.ctx); err != nil {
		return naming{}, err
	}
	var requests sync.WaitGroup
	start := make(chan struct{})
	for i, s := range streams {
		requests.Go(func() {
			<-start
			for launch := 1; launch <= fatalLaunches; launch++ {
				ids := l.ids
				if i == what.Stream && launch == what.Place {
					ids = bad
				}
				l.embed(s, l.trapping, ids, outs[i])
			}
		})
	}
	close(start)
	requests.Wait()
	var poisoned *cuda.PoisonedError
	if err := r.dev.Sync(r.ctx); !errors.As(err, &poisoned) {
		return naming{}, errors.Join(errors.New("the device was not poisoned"), err)
	}
	found := naming{Machine: machine(r.dev), Text: poisoned.Error(), Exact: poisoned.Exact}
	for _, suspect := range poisoned.Suspects {
		found.Streams, found.Launches = append(found.Streams, suspect.Stream), append(found.Launches, suspect.Launch)
	}
	var failed *cuda.CheckError
	if errors.As(poisoned, &failed) {
		found.Evidence = failed.Error()
	}
	return found, nil
}

// names reports whether the error gave the guilty launch alone, with its check's text.
func (n naming) names(what task) bool {
	text := fmt.Sprintf("block %d, thread %d: token %d is outside a vocabulary of %d",
		what.Token/lookupThreads, what.Token%lookupThreads, fatalToken, fatalVocabulary)
	return n.Exact && slices.Equal(n.Streams, []string{request(what.Stream)}) && slices.Equal(n.Launches, []uint64{uint64(what.Place)}) &&
		strings.HasPrefix(n.Evidence, "check failed at checks.cu:") && strings.HasSuffix(n.Evidence, text) && strings.Contains(n.Text, n.Evidence)
}

func fatalTrial(seed uint64, jobs int) error {
	if _, err := cuda.Count(); err != nil {
		return err
	}
	start, tasks := time.Now(), fatalPlan(seed)
	namings, errs := doAll(tasks, jobs, spawn[naming], func(what task, found naming, err error) {
		place := fmt.Sprintf("token %d of launch %d on stream %q", what.Token, what.Place, request(what.Stream))
		if err != nil {
			fmt.Printf("%s FAILED: %v\n", place, err)
		} else if !found.names(what) {
			fmt.Printf("%s was not named: %s\n", place, found.Text)
		}
	})
	if i := slices.Index(errs, nil); i >= 0 {
		fmt.Println(namings[i].Machine)
	}
	var right, failed int
	for i, what := range tasks {
		if errs[i] != nil {
			failed++
		} else if namings[i].names(what) {
			right++
		}
	}
	goal := row{}.judged("all", right == len(tasks))
	fmt.Printf("a fatal check named its launch among %d streams in %d of %d\ntarget %s: %s (seed %d, %d at a time, %.1f s)\n",
		fatalStreams, right, len(tasks), goal.target, goal.verdict, seed, jobs, time.Since(start).Seconds())
	if failed > 0 {
		return fmt.Errorf("%d of %d trials could not be run", failed, len(tasks))
	}
	return nil
}
