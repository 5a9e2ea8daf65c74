"""What `import caffe` offers besides nets and solvers."""
