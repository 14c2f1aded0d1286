package report

import (
	"fmt"
	"strings"
)

const (
	// mostText leaves room within 4 KB for a caller that puts a line in front.
	mostText = 3584
	// ListBytes is how much of an error's text a list may take.
	ListBytes = 3000
	mostName  = 120
	mostNames = 4
)

// Text is err's text. It survives a nil pointer and a panic inside err.
func Text(err error) string { return printed(err) }

// printed is fmt.Sprint, which gives up if a method panics with a value that it cannot print.
func printed[T any](value T) (text string) {
	defer func() {
		if recover() != nil {
			text = fmt.Sprintf("a %T that panics when it is printed", value)
		}
	}()
	return fmt.Sprint(value)
}

// Short is a name for an error's text. The middle of a long one is left out.
func Short(name string) string { return cutMiddle(Plain(name), mostName*2/3, mostName) }

// Names lists the first few names, and counts the rest.
func Names(names []string, separator string) string {
	var shown []string
	for _, name := range names[:min(len(names), mostNames)] {
		shown = append(shown, Short(name))
	}
	if more := len(names) - len(shown); more > 0 {
		return fmt.Sprintf("%s and %d more", strings.Join(shown, separator), more)
	}
	return strings.Join(shown, separator)
}

// Lines gives one line for each distinct error, in order of first appearance,
// with repeats folded into a count.
func Lines(prefix string, errs []error) []string {
	var lines []string
	counts := make(map[string]int, len(errs))
	for _, err := range errs {
		text := Text(err)
		if counts[text]++; counts[text] == 1 {
			lines = append(lines, text)
		}
	}
	for i, text := range lines {
		lines[i] = prefix + text
		if n := counts[text]; n > 1 {
			lines[i] += fmt.Sprintf(" (%d times)", n)
		}
	}
	return lines
}

// First keeps the first line and as many more as fit in bytes, and counts the rest.
func First(lines []string, bytes int) []string {
	for i, line := range lines {
		if bytes -= len(line) + len("\n  "); bytes < 0 && i > 0 {
			return append(lines[:i:i], fmt.Sprintf("and %d more", len(lines)-i))
		}
	}
	return lines
}

// Fit bounds the text of err, which can hold other errors of ours to any depth. The
// middle goes, so that the operation stays, and all of a user's own text at the end.
func Fit(err error, text string) string {
	if len(text) <= mostText {
		return text
	}
	return cutMiddle(text, mostText/3, mostText+len(usersText(err)))
}

// usersText follows err's first cause down to an error that is not of this module.
func usersText(err error) string {
	for {
		if !IsOurs(err) {
			return Text(err)
		}
		causes := Causes(err)
		if len(causes) == 0 || causes[0] == nil {
			return ""
		}
		err = causes[0]
	}
}

func cutMiddle(text string, head, most int) string {
	const gap = "[...]"
	if len(text) <= most {
		return text
	}
	tail := most - head - len(gap)
	return strings.ToValidUTF8(text[:head]+gap+text[len(text)-tail:], "")
}
