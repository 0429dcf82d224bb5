// The client-go peer: a shared informer and its lister. See driver.py for the conversation.
package main

import (
	"encoding/json"
	"os"
	"regexp"
	"runtime"
	"strconv"
	"strings"
	"syscall"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	listers "k8s.io/client-go/listers/core/v1"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/tools/clientcmd"
)

type order struct {
	Do, Key, Marker string
	Queries         map[string][][2]string
	Budget, Pause   float64
	Read            bool
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func cpu() float64 {
	var usage syscall.Rusage
	syscall.Getrusage(syscall.RUSAGE_SELF, &usage)
	return float64(usage.Utime.Nano()+usage.Stime.Nano()) / 1e9
}

func status(name string) int64 {
	found := regexp.MustCompile(name + `:\s*(\d+)`).FindSubmatch(must(os.ReadFile("/proc/self/status")))
	return must(strconv.ParseInt(string(found[1]), 10, 64)) * 1024
}

// The live heap: less than the resident memory that the Python peers are charged.
func heap() int64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}

var addresses [][2]string // kept, so that the reading is not optimized away

func readyAddresses(pods []*v1.Pod) (found [][2]string) {
	for _, pod := range pods {
		if pod.DeletionTimestamp != nil || pod.Status.Phase != v1.PodRunning {
			continue
		}
		for i := range pod.Status.Conditions {
			if each := &pod.Status.Conditions[i]; each.Type == v1.PodReady && each.Status == v1.ConditionTrue {
				found = append(found, [2]string{pod.Status.PodIP, pod.Spec.NodeName})
				break
			}
		}
	}
	return found
}

func query(lister listers.PodLister, asked order) map[string]any {
	results := map[string]any{}
	for kind, pairs := range asked.Queries {
		var times []float64
		var sizes []int
		began := time.Now()
		for _, pair := range pairs {
			selector := must(labels.Parse(pair[1])) // untimed, as the Python scans are compiled untimed
			var pods []*v1.Pod
			started := time.Now()
			if pair[0] == "" {
				pods = must(lister.List(selector))
			} else {
				pods = must(lister.Pods(pair[0]).List(selector))
			}
			if asked.Read {
				addresses = readyAddresses(pods)
			}
			times, sizes = append(times, time.Since(started).Seconds()), append(sizes, len(pods))
			time.Sleep(time.Duration(asked.Pause * float64(time.Second)))
			if time.Since(began).Seconds() > asked.Budget {
				break
			}
		}
		results[kind] = map[string]any{"times": times, "sizes": sizes}
	}
	return results
}

func main() {
	name, kubeconfig, resource := os.Args[1], os.Args[2], os.Args[3]
	config := must(clientcmd.BuildConfigFromFlags("", kubeconfig))
	config.ContentType = "application/json"
	if strings.HasSuffix(name, "protobuf") {
		config.ContentType = "application/vnd.kubernetes.protobuf"
	}
	config.AcceptContentTypes = config.ContentType
	factory := informers.NewSharedInformerFactory(must(kubernetes.NewForConfig(config)), 0)
	informer := must(factory.ForResource(v1.SchemeGroupVersion.WithResource(resource))).Informer()
	lister := listers.NewPodLister(informer.GetIndexer())

	heapBefore, residentBefore := heap(), status("VmRSS")
	var cpuBefore float64
	var began time.Time
	orders, answers := json.NewDecoder(os.Stdin), json.NewEncoder(os.Stdout)
	for {
		var asked order
		if orders.Decode(&asked) != nil {
			return
		}
		answer := map[string]any{}
		switch asked.Do {
		case "begin":
			os.WriteFile("/proc/self/clear_refs", []byte("5"), 0)
			cpuBefore, began = cpu(), time.Now()
		case "query":
			answer = query(lister, asked)
		case "sync":
			factory.Start(nil)
			for !informer.HasSynced() {
				time.Sleep(5 * time.Millisecond)
			}
		case "await":
			namespace, name, _ := cache.SplitMetaNamespaceKey(asked.Key)
			for must(lister.Pods(namespace).Get(name)).Annotations["marker"] != asked.Marker {
				time.Sleep(20 * time.Millisecond)
			}
		}
		if asked.Do == "sync" || asked.Do == "await" {
			answer["cpu"], answer["wall"] = cpu()-cpuBefore, time.Since(began).Seconds()
			answer["peak"] = status("VmHWM") - residentBefore
			answer["memory"] = heap() - heapBefore
			answer["objects"] = len(informer.GetStore().ListKeys())
		}
		answers.Encode(answer)
	}
}
