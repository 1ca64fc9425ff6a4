# A job whose rcufs mount is served by a sidecar. No container has any privilege.
# docs/kubernetes.md says how to make SIDECAR_IMAGE and what the cluster needs.
apiVersion: batch/v1
kind: Job
metadata:
  name: test
spec:
  template:
    spec:
      restartPolicy: Never
      securityContext:
        # The plugin gives its socket to this user. The job shares it, and so owns the mount.
        runAsUser: 65534
        runAsGroup: 65534
        runAsNonRoot: true
        seccompProfile:
          type: RuntimeDefault
      initContainers:
        - name: rcufs
          image: SIDECAR_IMAGE
          restartPolicy: Always
          command: [fuse-starter, --fd-passing-socket-path, /handover/rcufs.sock, --,
                    /usr/bin/rcufs, mount, -f, /dev/fd/3, -o, size=1g]
          # The job starts only once the mount is served.
          startupProbe:
            exec:
              command: [rcufs, stats, /work]
            periodSeconds: 1
            timeoutSeconds: 5
            failureThreshold: 120
          # The files are in this container's memory.
          resources:
            limits:
              memory: 2Gi
          securityContext:
            allowPrivilegeEscalation: false
            capabilities:
              drop: [ALL]
          volumeMounts:
            - name: handover
              mountPath: /handover
            # The probe needs this, and so does the daemon, to give the kernel an ACL's mode.
            - name: work
              mountPath: /work
              mountPropagation: HostToContainer
      containers:
        - name: test
          image: IMAGE
          command: [make, check]
          env:
            - name: RCUFS_DIR
              value: /work
          securityContext:
            allowPrivilegeEscalation: false
            capabilities:
              drop: [ALL]
          volumeMounts:
            - name: work
              mountPath: /work
              mountPropagation: HostToContainer
      volumes:
        - name: handover
          emptyDir: {}
        - name: work
          csi:
            driver: meta-fuse-csi-plugin.csi.storage.pfn.io
            volumeAttributes:
              fdPassingEmptyDirName: handover
              fdPassingSocketName: rcufs.sock
