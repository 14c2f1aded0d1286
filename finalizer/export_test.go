package finalizer

// CollectWithSentinels is what Collect does before Go 1.26.
var CollectWithSentinels = collectWithSentinels
