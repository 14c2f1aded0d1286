package report

import (
	"log/slog"
	"strconv"
)

const (
	// mostAttrBytes is what a record may take beside its message. Escaping can double
	// the message, and the two stay within 16 KB.
	mostAttrBytes = 7 << 10
	mostListed    = 16
	// attrBytes allows for an attribute's punctuation and for the key of its record.
	attrBytes = 16
)

// Log gives an error's text and attrs as a group, without the empty strings. If the
// attributes do not all fit, the group ends with truncated=true.
func Log(err error, attrs ...slog.Attr) slog.Value {
	b := budget{left: mostAttrBytes}
	kept := append([]slog.Attr{slog.String("msg", Text(err))}, b.keep(attrs, 0)...)
	if b.exceeded {
		kept = append(kept, slog.Bool("truncated", true))
	}
	return slog.GroupValue(kept...)
}

type budget struct {
	left     int
	exceeded bool
}

// keep gives the attributes that fit. prefix is the length of their groups' keys, which
// a text handler repeats for each.
func (b *budget) keep(attrs []slog.Attr, prefix int) (kept []slog.Attr) {
	for _, a := range attrs {
		if b.left < attrBytes {
			b.exceeded = true
			break
		}
		a.Value = a.Value.Resolve()
		key := prefix + len(a.Key) + 1
		switch size := key + attrBytes; {
		case a.Value.Kind() == slog.KindGroup:
			if inner := b.keep(a.Value.Group(), key); len(inner) > 0 {
				kept = append(kept, slog.Attr{Key: a.Key, Value: slog.GroupValue(inner...)})
			}
		case a.Value.Kind() == slog.KindString && a.Value.String() == "":
		default:
			if size += len(strconv.QuoteToASCII(printed(a.Value))); size > b.left {
				b.exceeded = true
				continue
			}
			b.left -= size
			kept = append(kept, a)
		}
	}
	return kept
}

// List gives the first items as a group keyed by position, and counts the rest.
func List[T any](key string, items []T) slog.Attr {
	var attrs []slog.Attr
	if more := len(items) - mostListed; more > 0 {
		attrs, items = append(attrs, slog.Int("omitted", more)), items[:mostListed]
	}
	for i, item := range items {
		attrs = append(attrs, slog.Any(strconv.Itoa(i), item))
	}
	return slog.Attr{Key: key, Value: slog.GroupValue(attrs...)}
}
