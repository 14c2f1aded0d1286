package stream_test

import (
	"context"
	"errors"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/require"

	"github.com/gpusink/gpusink/internal/test/expect"
	"github.com/gpusink/gpusink/stream"
)

// Each error is provoked once for each name in it, so that one quoted name cannot stand in for another.
func TestEveryNameIsQuotedInEveryError(t *testing.T) {
	type scene struct {
		*rig
		s      lane
		x      *stream.Data
		work   *stream.Work
		source string
	}
	watch := func(c scene, src stream.Source) error {
		src.Name = c.source
		_, err := c.s.Watch(src)
		return err
	}
	stuck := func(c scene) {
		pass, _ := c.gate()
		c.s.Submit(c.work, func() error { c.s.queue.push(pass); return nil }, c.x.Out())
	}
	const work = "op name label stream"
	cases := map[string]struct {
		names   string
		provoke func(scene) error
	}{
		"refused work": {work, func(c scene) error { c.s.Submit(c.work, fails); return c.s.sync() }},
		"a callback": {work, func(c scene) error {
			c.s.Callback(c.work, func(context.Context, error) error { return errBoom })
			return c.s.sync()
		}},
		"a copy": {work + " kind data", func(c scene) error { c.s.Write(c.work, 1, nil, c.x.Out()); return c.s.sync() }},
		"a mark": {work + " kind data", func(c scene) error {
			c.s.Submit(c.work, fails, c.x.Out())
			return c.x.Access(c.ctx, 0, 8, succeeds)
		}},
		"a late failure": {work, func(c scene) error {
			stuck(c)
			c.s.Fail(errBoom)
			return c.s.Point(nil, nil, c.x.In()).Wait(brief(c.t))
		}},
		"a timeout": {work + " source", func(c scene) error {
			stuck(c)
			return errors.Join(watch(c, stream.Source{Poll: succeeds}), c.s.Sync(brief(c.t)))
		}},
		"a fault":         {work + " kind data device", func(c scene) error { stuck(c); c.fault(); return c.s.sync() }},
		"a failed source": {"source", func(c scene) error { return errors.Join(watch(c, stream.Source{Poll: fails}), c.s.sync()) }},
		"a nil source":    {"source", func(c scene) error { return watch(c, stream.Source{}) }},
		"a failed abort": {"source", func(c scene) error {
			require.NoError(c.t, watch(c, stream.Source{Poll: succeeds, Abort: func(error) error { return errOther }}))
			c.s.Fail(errBoom)
			synctest.Wait()
			return c.s.sync()
		}},
		"a lost stream":   {"stream device", func(c scene) error { c.on(fails, "Reached"); stuck(c); return c.Shutdown(c.ctx) }},
		"a failed close":  {"stream", func(c scene) error { c.on(fails, "Close"); return c.s.Close() }},
		"a closed stream": {"stream", func(c scene) error { return errors.Join(c.s.Close(), c.s.sync()) }},
		"a closed device": {"device", func(c scene) error { return errors.Join(c.Shutdown(c.ctx), c.Usable()) }},
		"freed data":      {"kind data", func(c scene) error { return errors.Join(c.x.Free(nil, nil), c.x.Access(c.ctx, 0, 8, succeeds)) }},
		"a bad range":     {"kind data", func(c scene) error { return c.x.ClearMark(9, 1) }},
		"another device": {"kind data device", func(c scene) error {
			other := newRig(c.t, basic, stream.Config{}).lane("other")
			other.launch("k", nothing, c.x.In())
			return other.sync()
		}},
	}
	for name, c := range cases {
		for forged := range strings.FieldsSeq(c.names) {
			inOneBubble(t, name+"/"+forged, func(t *testing.T) {
				names := map[string]string{forged: expect.Forged}
				r := newRig(t, mode{full: true, exclusive: true, blame: true}, stream.Config{Name: names["device"]})
				expect.Quoted(t, c.provoke(scene{
					rig: r, s: r.lane(names["stream"]), source: names["source"],
					x:    r.NewData(stream.DataOptions{Kind: names["kind"], Label: names["data"], Bytes: 8}),
					work: &stream.Work{Op: names["op"], Name: names["name"], Label: names["label"]},
				}))
			})
		}
	}
}
