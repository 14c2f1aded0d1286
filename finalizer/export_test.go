package finalizer

// CollectWithSentinels is what Collect does before Go 1.26.
var CollectWithSentinels = collectWithSentinels

// Registered counts the objects whose latest finalizer is remembered.
func Registered() int {
	finalizers.mu.Lock()
	defer finalizers.mu.Unlock()
	return len(finalizers.latest)
}
