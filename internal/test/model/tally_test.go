package model_test

// outcome is a situation that the programs must reach for a pass to mean anything.
type outcome string

var outcomes []outcome

func expect(o outcome) outcome {
	outcomes = append(outcomes, o)
	return o
}

var (
	blameOn         = expect("blame on")
	blameOff        = expect("blame off")
	withHandler     = expect("with a handler")
	withoutHandler  = expect("without a handler")
	withPools       = expect("with pools")
	withoutPools    = expect("without pools")
	captureSurvived = expect("another thread's capture survived")

	sliceUsed        = expect("a slice was used")
	partUsed         = expect("a part of an arena was used")
	pinnedCopied     = expect("pinned memory was copied")
	tooLargeNow      = expect("an allocation was too large")
	tooLargeOnStream = expect("an allocation on a stream was too large")
	memoryReclaimed  = expect("a lack of memory was overcome")
	faultInjected    = expect("the driver failed a call")
	usedAfterClose   = expect("a closed buffer was used")

	skippedForMark       = expect("work was skipped for a mark")
	skippedForContext    = expect("work was skipped for its context")
	clearedByOverwrite   = expect("an overwrite cleared a mark")
	clearedByOwner       = expect("ClearMark cleared a mark")
	keptByPartialWrite   = expect("a partial write left a mark")
	markedLate           = expect("a late failure marked its work")
	markedLateDownstream = expect("a late failure marked another stream's work")
	orderedAcrossStreams = expect("a buffer held up another stream")
	orderedByEvent       = expect("an event held up another stream")

	captureRefused       = expect("a capture was refused")
	temporaryCaptured    = expect("a graph had a temporary")
	replayRan            = expect("a replay ran")
	replaySkipped        = expect("a replay was skipped for a mark")
	replayClearedMark    = expect("a replay cleared a mark")
	replayMoreCautious   = expect("a replay marked more than its pieces would have")
	replayOrdered        = expect("a replay was held up by another stream")
	replayOfClosedGraph  = expect("a closed graph was replayed")
	replayOfClosedBuffer = expect("a graph with a closed buffer was replayed")
	replayFailedCheck    = expect("a replay failed a check")
	graphLeftUnderWork   = expect("a graph was given up under a replay")

	valueCompared    = expect("a value was compared")
	readBad          = expect("a read was bad")
	readGoodWithNews = expect("a good read brought other failures")
	accessGood       = expect("pinned memory was good")
	accessBad        = expect("pinned memory was marked")
	syncClean        = expect("a sync was clean")
	endedBesideHold  = expect("a wait ended while other work was held")

	syncTimedOut       = expect("a stream's sync timed out")
	deviceSyncTimedOut = expect("the device's sync timed out")
	readTimedOut       = expect("a read timed out")
	accessTimedOut     = expect("an access timed out")
	eventTimedOut      = expect("an event's wait timed out")
	shutdownTimedOut   = expect("a shutdown timed out")

	callbackToldGood = expect("a callback was told nothing")
	callbackToldBad  = expect("a callback was told of a failure")
	callbackFailed   = expect("a callback failed")
	callbackPanicked = expect("a callback panicked")
	eventToldGood    = expect("an event was good")
	eventToldBad     = expect("an event told of a failure")

	deliveredToStream   = expect("a failure went to its stream")
	deliveredAsDeferred = expect("a failure was deferred")
	deliveredToHandler  = expect("a failure went to the handler")
	overflowCounted     = expect("a sink overflowed")
	closeFailedAtOnce   = expect("a Close returned its failure")

	closedUnderWork     = expect("a buffer was closed under work")
	droppedUnderWork    = expect("a buffer was dropped under work")
	handleLeftUnderWork = expect("a handle was given up under work")
	streamLeftUnderWork = expect("a stream was given up under work")
	nothingLeft         = expect("a shutdown left nothing behind")

	guiltySuspected      = expect("the guilty launch was a suspect")
	poisonedWithoutBlame = expect("the device was poisoned with blame off")
)

// tally counts the outcomes reached and the actions taken.
type tally map[outcome]int

func (t tally) reach(o outcome) { t[o]++ }

func (t tally) reachIf(reached bool, o outcome) {
	if reached {
		t.reach(o)
	}
}

func (t tally) reachEither(first bool, a, b outcome) {
	t.reachIf(first, a)
	t.reachIf(!first, b)
}
